//! Starts an example as a user would. `cargo test` builds the examples of the packages that it tests.

#![allow(dead_code, reason = "each example's tests use a part")]

use std::path::Path;
use std::process::Output;
use std::time::Duration;
use tokio::process::Command;

pub fn example(name: &str, folder: &Path) -> Command {
    let test_binary = std::env::current_exe().unwrap();
    let mut command = Command::new(
        test_binary
            .ancestors()
            .nth(2)
            .unwrap()
            .join("examples")
            .join(name),
    );
    command.current_dir(folder).kill_on_drop(true);
    command
}

pub async fn unless_it_hangs<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(180), future)
        .await
        .expect("the test hangs")
}

pub async fn output_of(command: &mut Command) -> Output {
    unless_it_hangs(command.output())
        .await
        .expect("the example is not built")
}
