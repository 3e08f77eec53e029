//! A stream from blocking code as the body of an axum response.

#[allow(dead_code, unused_imports, reason = "each test binary uses a part")]
#[path = "../../pool/support.rs"]
mod support;

use crate::support::*;
use axum::{Router, body::Body, routing::get};
use spawn_bounded::{Pool, StreamWriter};
use std::error::Error;
use std::io::Write;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// What ends a complete response in HTTP/1.1's chunked encoding.
const LAST_CHUNK: &[u8] = b"\r\n0\r\n\r\n";

type Producer = fn(&mut StreamWriter<'_>) -> Result<(), Box<dyn Error + Send + Sync>>;

/// Serves `producer` on loopback, and gives a connection that has asked for it.
async fn request(pool: &Pool, producer: Producer) -> TcpStream {
    let pool = pool.clone();
    let export = async move || Body::from_stream(pool.stream_bytes(producer));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(export))).into_future());
    let mut client = TcpStream::connect(address).await.unwrap();
    let request = b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n";
    client.write_all(request).await.unwrap();
    client
}

async fn is_complete(mut client: TcpStream) -> bool {
    let mut response = Vec::new();
    client.read_to_end(&mut response).await.is_ok() && response.ends_with(LAST_CHUNK)
}

fn write_for_ever(out: &mut StreamWriter<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
    while out.write_all(&[b'x'; 4096]).is_ok() {}
    Ok(())
}

#[apply(guarded)]
async fn only_a_whole_export_looks_whole_to_the_client() {
    let pool = pool(1, 0);
    let whole = request(&pool, |out| Ok(out.write_all(&vec![b'x'; 1 << 20])?));
    assert!(is_complete(whole.await).await);
    let broken = request(&pool, |out| {
        out.write_all(&vec![b'x'; 1 << 20])?;
        Err("the cursor failed")?
    });
    assert!(!is_complete(broken.await).await);
}

#[apply(guarded)]
async fn a_client_that_stalls_frees_the_worker_and_gets_a_broken_download() {
    let pool = pool(1, 0);
    let client = request(&pool, |out| {
        out.set_stall_limit(20 * MS);
        write_for_ever(out)
    });
    let client = client.await;
    until(|| pool.stats().completed == 1);
    assert!(!is_complete(client).await);
}

#[apply(guarded)]
async fn a_client_that_leaves_frees_the_worker() {
    let pool = pool(1, 0);
    let client = request(&pool, |out| {
        out.set_stall_limit(HOUR);
        write_for_ever(out)
    });
    let client = client.await;
    until(|| pool.stats().running == 1);
    drop(client);
    assert_eq!(outcomes(&pool), [1, 0, 0, 0]);
}
