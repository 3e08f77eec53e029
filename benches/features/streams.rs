//! A stream from blocking code, beside `spawn_blocking` with a channel of the same capacity.

use crate::common::compute;
use crate::{Reading, Table, in_a_task, in_parallel, repeat};
use axum::body::Bytes;
use futures::TryStreamExt;
use spawn_bounded::Pool;
use std::hint::black_box;
use std::io::{self, BufWriter, Write};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

/// The pool's defaults, which the peers copy.
const CAPACITY: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;
const UNREAD_CHUNKS: usize = 4;

pub const ITEMS: Table = Table {
    name: "stream",
    unit: "items",
    contenders: &["ours", "tokio, recv", "tokio, recv_many"],
    rows: &[
        ("1 number", |way| items(way, 1, 1, |n| n)),
        ("100 numbers", |way| items(way, 1, 100, |n| n)),
        ("100,000 numbers", |way| items(way, 1, 100_000, |n| n)),
        ("20,000 strings", |way| items(way, 1, 20_000, line)),
        ("5,000 computed items", |way| {
            items(way, 1, 5_000, |_| compute(1_000))
        }),
        ("16 streams of 5,000 strings", |way| {
            items(way, 16, 5_000, line)
        }),
    ],
};

pub const BYTES: Table = Table {
    name: "stream_bytes",
    unit: "bytes",
    contenders: &["ours", "tokio, BufWriter"],
    rows: &[
        ("1 write of 100 B", |way| bytes(way, 1, 1, 100)),
        ("16 MB in writes of 32 B", |way| bytes(way, 1, 500_000, 32)),
        ("64 MB in writes of 32 KB", |way| {
            bytes(way, 1, 2_000, 32_000)
        }),
        ("16 streams of 2 MB", |way| bytes(way, 16, 20_000, 100)),
    ],
};

fn line(n: u64) -> String {
    format!("{n},customer {n},{}", n * 31)
}

fn items<T: Send + 'static>(way: usize, streams: usize, count: u64, make: fn(u64) -> T) -> Reading {
    let stream = move |_| async move {
        let read = match way {
            0 => our_items(count, make).await,
            _ => tokios_items(count, make, way == 2).await,
        };
        assert_eq!(read as u64, count);
        read
    };
    measure(streams, stream)
}

/// A lone stream is read in the measuring task, which keeps a spawn out of each of its rounds.
fn measure<F>(streams: usize, stream: impl Fn(usize) -> F + Copy + Send + 'static) -> Reading
where
    F: Future<Output = usize> + Send + 'static,
{
    match streams {
        1 => in_a_task(repeat(move || stream(0))),
        _ => in_a_task(repeat(move || in_parallel(streams, stream))),
    }
}

async fn our_items<T: Send + 'static>(count: u64, make: fn(u64) -> T) -> usize {
    let mut stream =
        Pool::global().stream(move |out| Ok((0..count).try_for_each(|n| out.send(make(n)))?));
    let mut read = 0;
    while let Some(item) = stream.try_next().await.unwrap() {
        black_box(item);
        read += 1;
    }
    read
}

async fn tokios_items<T: Send + 'static>(count: u64, make: fn(u64) -> T, many: bool) -> usize {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    let task = spawn_blocking(move || (0..count).try_for_each(|n| sender.blocking_send(make(n))));
    let (mut read, mut batch) = (0, Vec::new());
    if many {
        while receiver.recv_many(&mut batch, CAPACITY).await > 0 {
            read += batch.drain(..).map(black_box).count();
        }
    } else {
        while let Some(item) = receiver.recv().await {
            black_box(item);
            read += 1;
        }
    }
    // Without this, a panic would pass for the end.
    task.await.unwrap().unwrap();
    read
}

fn bytes(way: usize, streams: usize, writes: usize, size: usize) -> Reading {
    let stream = move |_| async move {
        let read = match way {
            0 => our_bytes(writes, size).await,
            _ => tokios_bytes(writes, size).await,
        };
        assert_eq!(read, writes * size);
        read
    };
    measure(streams, stream)
}

fn write_to(out: &mut impl Write, writes: usize, size: usize) -> io::Result<()> {
    let data = vec![7; size];
    (0..writes).try_for_each(|_| out.write_all(black_box(&data)))
}

async fn our_bytes(writes: usize, size: usize) -> usize {
    let stream = Pool::global().stream_bytes(move |out| Ok(write_to(out, writes, size)?));
    let count = async |read, chunk: Bytes| Ok(read + chunk.len());
    stream.try_fold(0, count).await.unwrap()
}

struct ChannelWriter(mpsc::Sender<Bytes>);

impl Write for ChannelWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(data));
        sent.map(|()| data.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn tokios_bytes(writes: usize, size: usize) -> usize {
    let (sender, mut receiver) = mpsc::channel(UNREAD_CHUNKS);
    let task = spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChannelWriter(sender));
        write_to(&mut out, writes, size).and_then(|()| out.flush())
    });
    let mut read = 0;
    while let Some(chunk) = receiver.recv().await {
        read += chunk.len();
    }
    task.await.unwrap().unwrap();
    read
}
