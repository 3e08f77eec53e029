//! Starts an example as a user would. `cargo test` builds the examples of the packages that it tests.

#![allow(dead_code, reason = "each example's tests use a part")]

use std::path::Path;
use std::process::Output;
use std::time::Duration;
use tokio::process::Command;

pub fn example(name: &str, folder: &Path) -> Command {
    let test_binary = std::env::current_exe().unwrap();
    // The test is somewhere below the folder of its profile, which holds the examples.
    let mut folders = test_binary.ancestors().map(|it| it.join("examples"));
    let examples = folders.find(|it| it.is_dir()).expect("no example is built");
    let mut command = Command::new(examples.join(name));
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
