//! Prints the SHA-256 of every regular file below a folder, as `sha256sum` would.
//!
//! `cargo run --release --example checksum -- DIR`
//!
//! Memory stays flat however large the tree is: each stage pulls only when the next has room.

use anyhow::Context;
use clap::Parser;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use spawn_bounded::{Pool, spawn_blocking};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tokio::sync::mpsc;
use walkdir::{DirEntry, WalkDir};

const BUFFERED: usize = 256;

#[derive(Parser)]
#[command(about = "Prints the SHA-256 of every regular file below a folder")]
struct Args {
    /// Default: the current folder, without `target` and `.git`.
    dir: Option<PathBuf>,
}

fn files(dir: Option<&Path>) -> impl Iterator<Item = Result<DirEntry, walkdir::Error>> {
    let is_skipped = move |entry: &DirEntry| {
        dir.is_none()
            && entry.depth() == 1
            && ["target", ".git"]
                .iter()
                .any(|name| entry.file_name() == *name)
    };
    // walkdir would keep a trailing `.` in the first entry's path only.
    let root: PathBuf = dir.unwrap_or(Path::new(".")).components().collect();
    let walk = WalkDir::new(root).into_iter();
    walk.filter_entry(move |entry| !is_skipped(entry))
        .filter(|entry| entry.as_ref().map_or(true, is_regular_file))
}

/// Links are not followed, except one that is named on the command line.
fn is_regular_file(entry: &DirEntry) -> bool {
    entry.file_type().is_file() || (entry.depth() == 0 && entry.path().is_file())
}

fn hash(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(64 << 10, std::fs::File::open(path)?);
    let mut hasher = Sha256::new();
    while let block @ [_, ..] = file.fill_buf()? {
        hasher.update(block);
        let length = block.len();
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// A name with a backslash or a line break is escaped, and its line marked, as `sha256sum` does.
fn line_for(path: &Path) -> anyhow::Result<Vec<u8>> {
    let digest = hash(path).with_context(|| format!("{path:?}"))?;
    let (raw, mut name) = (path.as_os_str().as_encoded_bytes(), Vec::new());
    for &byte in raw {
        match byte {
            b'\\' | b'\n' | b'\r' => name.extend(byte.escape_ascii()),
            _ => name.push(byte),
        }
    }
    let mark = if name == raw { "" } else { "\\" };
    Ok([mark.as_bytes(), digest.as_bytes(), b"  ", &name, b"\n"].concat())
}

/// Tells whether every file was read.
fn print(
    mut lines: mpsc::Receiver<anyhow::Result<Vec<u8>>>,
    bar: &ProgressBar,
) -> io::Result<bool> {
    let shares_terminal = io::stdout().is_terminal();
    let (mut output, mut batch, mut all_read) = (io::stdout().lock(), Vec::new(), true);
    while lines.blocking_recv_many(&mut batch, BUFFERED) > 0 {
        bar.inc(batch.len() as u64);
        let mut text = Vec::new();
        for line in batch.drain(..) {
            match line {
                Ok(line) => text.extend(line),
                Err(error) => {
                    all_read = false;
                    bar.suspend(|| eprintln!("checksum: {error:#}"));
                }
            }
        }
        match shares_terminal {
            true => bar.suspend(|| output.write_all(&text))?,
            false => output.write_all(&text)?,
        }
    }
    Ok(all_read)
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let Args { dir } = Args::parse();
    // Makes a bad `SPAWN_BOUNDED_*` variable stop the program.
    Pool::builder().build_global()?;
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(
        "{wide_bar} {pos}/{len} files",
    )?);
    if !bar.is_hidden() {
        // Counted by a walk of its own, since keeping the list would take memory.
        let (bar, dir) = (bar.clone(), dir.clone());
        spawn_blocking(move || {
            bar.set_length(
                files(dir.as_deref())
                    .take_while(|_| !bar.is_finished())
                    .count() as u64,
            )
        });
    }

    let (found, mut to_hash) = mpsc::channel(BUFFERED);
    let walker = spawn_blocking(move || {
        files(dir.as_deref()).try_for_each(|entry| found.blocking_send(entry).ok())
    });
    let (hashed, to_print) = mpsc::channel(BUFFERED);
    let printer = spawn_blocking(move || {
        let printed = print(to_print, &bar);
        bar.finish_and_clear();
        printed
    });

    // Each running task holds an open file, so stay well under the usual limit of 256.
    let pool = Pool::builder().name("checksum").max_threads(32).build()?;
    let entries = stream::poll_fn(move |cx| to_hash.poll_recv(cx));
    let mut lines = pool.map(entries, |entry| {
        line_for(entry.map_err(|error| anyhow::anyhow!("{error}"))?.path())
    });
    while let Some(line) = lines.next().await {
        if hashed.send(line?).await.is_err() {
            break;
        }
    }
    drop((lines, hashed));

    walker.await?;
    match printer.await? {
        Ok(true) => Ok(ExitCode::SUCCESS),
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => Ok(ExitCode::FAILURE),
    }
}
