//! The differential suite: the same cases, with the same expectations, for tokio's function and ours.

#![allow(
    clippy::duplicate_mod,
    reason = "the cases are compiled once for each function"
)]

pub mod beyond;

#[path = "."]
mod tokios {
    use tokio::task::{JoinHandle, spawn_blocking as spawn};
    mod context;
    mod handle;
    mod process;
    mod runtime;
    mod threads;
}

#[path = "."]
mod blocking {
    use spawn_bounded::{JoinHandle, spawn_blocking as spawn};
    mod context;
    mod handle;
    mod process;
    mod runtime;
    mod threads;
}

#[path = "."]
mod bounded {
    use spawn_bounded::{JoinHandle, spawn_bounded as spawn};
    mod context;
    mod handle;
    mod process;
    mod runtime;
    mod threads;
}
