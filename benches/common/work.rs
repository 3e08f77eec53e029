//! Pieces of real work that several benchmarks use.

use argon2::Argon2;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use rusqlite::Connection;
use serde_json::{Value, json};
use std::hint::black_box;
use std::io::Read;
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

pub const TEXT: &[u8] = include_bytes!("../../LICENSE-APACHE");

static GZIPPED: LazyLock<Vec<u8>> = LazyLock::new(|| gzip(TEXT));

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

pub fn gunzip(_: u64) -> usize {
    read_all(GzDecoder::new(&GZIPPED[..])).len()
}

pub fn json_records(count: u64) -> usize {
    let record = |id: u64| json!({ "id": id, "tags": ["a", "b"], "ok": id.is_multiple_of(2) });
    let text = Value::from_iter((0..count).map(record)).to_string();
    black_box(serde_json::from_str::<Value>(&text).unwrap());
    text.len()
}

pub fn fill_database(path: &Path) {
    let fill = "CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER);
        WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < 49999)
        INSERT INTO orders SELECT id, id % 97 FROM ids";
    Connection::open(path).unwrap().execute_batch(fill).unwrap();
}

pub fn sum_orders(path: &Path, number: u64) -> u32 {
    thread_local!(static OWN: std::cell::OnceCell<Connection> = const { std::cell::OnceCell::new() });
    OWN.with(|own| {
        let database = own.get_or_init(|| Connection::open(path).unwrap());
        let query = "SELECT sum(total) FROM orders WHERE id BETWEEN ?1 AND ?1 + 100";
        let mut statement = database.prepare_cached(query).unwrap();
        let first = (number * 131 % 49_000) as u32;
        statement.query_row([first], |row| row.get(0)).unwrap()
    })
}

pub fn hash_password(number: u64) -> [u8; 32] {
    let mut hash = [0; 32];
    Argon2::default()
        .hash_password_into(&number.to_le_bytes(), b"sixteen byte salt", &mut hash)
        .unwrap();
    hash
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(bytes, Compression::default()))
}

/// Words of `TEXT`, in an order that depends only on `seed`.
pub fn words(count: usize, seed: u64) -> Vec<&'static str> {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        std::str::from_utf8(TEXT)
            .unwrap()
            .split_whitespace()
            .collect()
    });
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count)
        .map(|_| WORDS[random.usize(..WORDS.len())])
        .collect()
}

pub fn sort_words(count: usize, seed: u64) -> Vec<&'static str> {
    let mut words = words(count, seed);
    words.sort_unstable();
    words
}

/// Makes a square grey image and gives it a 3 by 3 box blur.
pub fn blur(side: usize, seed: u64) -> Vec<u8> {
    let mut image = vec![0; side * side];
    fastrand::Rng::with_seed(seed).fill(&mut image);
    let pixel = |at: usize| {
        let around = (0..9).filter_map(|step| image.get(at + step / 3 * side + step % 3));
        (around.map(|&grey| u32::from(grey)).sum::<u32>() / 9) as u8
    };
    (0..image.len()).map(pixel).collect()
}

/// Starts a thread that echoes datagrams on loopback, as a stand-in for a name server.
pub fn start_name_server() -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut question = [0; 64];
        while let Ok((length, client)) = socket.recv_from(&mut question) {
            socket.send_to(&question[..length], client).unwrap();
        }
    });
    address
}

/// Does what a blocking resolver does: a new socket, a question, and a wait for the answer.
pub fn ask_name_server(server: SocketAddr) -> usize {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    socket.send_to(b"service.example", server).unwrap();
    socket.recv(&mut [0; 64]).unwrap()
}

/// A folder that is removed when this is dropped.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A path that closures can copy.
pub fn path_in(folder: impl AsRef<Path>, name: &str) -> &'static Path {
    Box::leak(folder.as_ref().join(name).into_boxed_path())
}
