//! What is fixed when a pool is built.

use super::Worker;
use crate::observe::{TaskEnd, TaskInfo, TaskReport};
use crate::sched::Machine;
use crate::task::Capture;
use std::io;
use std::sync::atomic::AtomicUsize;

type ThreadHook = Box<dyn Fn() + Send + Sync>;
type BeforeTask = Box<dyn Fn(&TaskInfo<'_>) + Send + Sync>;
type AfterTask = Box<dyn Fn(&TaskReport<'_>) + Send + Sync>;
type OnTaskEnd = Box<dyn Fn(&TaskEnd<'_>) + Send + Sync>;
type SpawnHandler = Box<dyn Fn(Worker) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) on_thread_start: Option<ThreadHook>,
    pub(crate) on_thread_stop: Option<ThreadHook>,
    pub(crate) before_task: Option<BeforeTask>,
    pub(crate) after_task: Option<AfterTask>,
    pub(crate) on_task_end: Option<OnTaskEnd>,
    pub(crate) contexts: Vec<Capture>,
    pub(crate) spawn_handler: Option<SpawnHandler>,
}

pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) stack_size: Option<usize>,
    /// The pool asked for a low priority, so a worker that inherits one is as it should be.
    pub(crate) low_os_priority: bool,
    pub(crate) hooks: Hooks,
    pub(crate) machine: Machine,
    /// Numbers the threads' names.
    pub(crate) launches: AtomicUsize,
}
