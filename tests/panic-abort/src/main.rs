//! A refused thread must not abort a program that is built with `panic = "abort"`.
//!
//! `cargo run -p panic-abort-test --profile abort`

use spawn_bounded::Pool;
use std::io::ErrorKind;
use tokio::runtime::{Builder, Runtime};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

fn a_pool_that_can_never_have_a_thread_fails_its_tasks() {
    let pool = Pool::builder().spawn_handler(|_| Err(ErrorKind::Unsupported.into()));
    let pool = pool.build().unwrap();
    runtime().block_on(async {
        assert!(pool.spawn_bounded(|| ()).await.unwrap_err().is_cancelled());
        let cause = pool.spawn_bounded(|| ()).outcome().await.unwrap_err();
        assert!(cause.to_string().contains("cannot create a worker thread"));
    });
}

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn an_impossible_stack_size_is_an_error() {
    for bytes in [usize::MAX, 1 << 60] {
        assert!(Pool::builder().stack_size(bytes).build().is_err());
    }
}

/// A limit on address space refuses every thread, tokio's too, and binds even root. It must come
/// before any thread has ended, since the C library would use that one's stack again.
#[cfg(target_os = "linux")]
fn with_every_thread_refused_work_waits_and_then_runs() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let (pool, runtime) = (Pool::builder().build().unwrap(), runtime());
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let current = Some(pages * rustix::param::page_size() as u64 + (1 << 20));
    let usual = getrlimit(Resource::As);
    setrlimit(Resource::As, Rlimit { current, ..usual }).unwrap();
    runtime.block_on(async {
        let mut task = pool.spawn_bounded(|| 7);
        let early = tokio::time::timeout(std::time::Duration::from_millis(50), &mut task).await;
        setrlimit(Resource::As, usual).unwrap();
        assert!(early.is_err());
        assert_eq!(task.await.unwrap(), 7);
    });
}

fn main() {
    #[cfg(target_os = "linux")]
    with_every_thread_refused_work_waits_and_then_runs();
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    an_impossible_stack_size_is_an_error();
    a_pool_that_can_never_have_a_thread_fails_its_tasks();
    println!("no abort");
}
