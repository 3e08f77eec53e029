//! The async runtime.

use tokio::runtime::{Builder, Runtime};

pub fn new() -> std::io::Result<Runtime> {
    // A busy worker of tokio looks for new requests once in 61 polls by default. One poll of a fast
    // upload copies hundreds of KiB, so that would keep a quick read waiting for many milliseconds.
    Builder::new_multi_thread()
        .event_interval(3)
        .enable_all()
        .build()
}
