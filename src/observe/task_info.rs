//! Descriptions of single tasks.

use crate::task::{Label, TaskId};
use std::fmt;
use std::panic::Location;
use std::thread::Thread;
use std::time::Duration;

/// A task that is about to run, as [`before_task`](crate::Builder::before_task) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskInfo<'a> {
    /// The id that its handle shows.
    pub id: TaskId,
    /// The name from [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub name: Option<&'a str>,
    /// The call that submitted it.
    pub location: &'static Location<'static>,
    /// How long it waited for a permit.
    pub admission_wait: Duration,
    /// How long it then waited for a thread.
    pub queue_wait: Duration,
}

/// A task that has run, as [`after_task`](crate::Builder::after_task) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskReport<'a> {
    /// Which task it was, and how long it waited.
    pub task: TaskInfo<'a>,
    /// How long it ran.
    pub run_time: Duration,
    /// Whether it ended in a panic instead of returning.
    pub panicked: bool,
}

/// A task that holds a worker, from [`Pool::running_tasks`](crate::Pool::running_tasks).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningTask {
    /// The id that its handle shows.
    pub id: TaskId,
    /// The name from [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub name: Option<String>,
    /// The call that submitted it.
    pub location: &'static Location<'static>,
    /// The thread that runs it.
    pub thread: Thread,
    /// How long it has been running.
    pub age: Duration,
}

impl RunningTask {
    pub(crate) fn new(task: &Label, thread: Thread, age: Duration) -> Self {
        Self {
            id: task.id,
            name: task.name().map(str::to_owned),
            location: task.location,
            thread,
            age,
        }
    }
}

impl fmt::Display for RunningTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id)?;
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        write!(f, " from {}, running for {:.1?}", self.location, self.age)
    }
}
