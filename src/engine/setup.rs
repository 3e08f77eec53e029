//! What is fixed when a pool is built.

use super::Worker;
use crate::observe::{TaskInfo, TaskReport};
use crate::sched::Patience;
use std::io;
use std::sync::atomic::AtomicUsize;

type ThreadHook = Box<dyn Fn() + Send + Sync>;
type BeforeTask = Box<dyn Fn(&TaskInfo<'_>) + Send + Sync>;
type AfterTask = Box<dyn Fn(&TaskReport<'_>) + Send + Sync>;
type SpawnHandler = Box<dyn Fn(Worker) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) on_thread_start: Option<ThreadHook>,
    pub(crate) on_thread_stop: Option<ThreadHook>,
    pub(crate) before_task: Option<BeforeTask>,
    pub(crate) after_task: Option<AfterTask>,
    pub(crate) spawn_handler: Option<SpawnHandler>,
}

pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    /// The pool asked for a low priority, so a worker that inherits one is as it should be.
    pub(crate) low_os_priority: bool,
    pub(crate) hooks: Hooks,
    pub(crate) patience: Patience,
    pub(crate) cpus: usize,
    /// This is the default pool, and neither code nor the environment chose its `max_threads`.
    #[allow(dead_code)]
    pub(crate) max_threads_unset: bool,
    /// Numbers the threads' names.
    pub(crate) launches: AtomicUsize,
}
