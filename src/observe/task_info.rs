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
            location: task.site.location,
            thread,
            age,
        }
    }
}

impl fmt::Display for RunningTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_task(f, self.id, self.name.as_deref(), self.location)?;
        write!(f, ", running for {:.1?}", self.age)
    }
}

/// A task that has not started, from [`Pool::queued_tasks`](crate::Pool::queued_tasks).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueuedTask {
    /// The id that its handle shows.
    pub id: TaskId,
    /// The name from [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub name: Option<String>,
    /// The function that its closure was written in.
    pub function: &'static str,
    /// The call that submitted it.
    pub location: &'static Location<'static>,
    /// The time since that call.
    pub age: Duration,
    /// Whether it has a permit. Without one it still waits for admission.
    pub is_admitted: bool,
}

impl QueuedTask {
    pub(crate) fn new(task: &Label, age: Duration, is_admitted: bool) -> Self {
        Self {
            id: task.id,
            name: task.name().map(str::to_owned),
            function: task.site.function(),
            location: task.site.location,
            age,
            is_admitted,
        }
    }
}

impl fmt::Display for QueuedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_task(f, self.id, self.name.as_deref(), self.location)?;
        let state = if self.is_admitted {
            "queued"
        } else {
            "waiting"
        };
        write!(f, ", {state} for {:.1?}", self.age)
    }
}

fn write_task(
    f: &mut fmt::Formatter<'_>,
    id: TaskId,
    name: Option<&str>,
    location: &Location<'_>,
) -> fmt::Result {
    write!(f, "task {id}")?;
    if let Some(name) = name {
        write!(f, " {name:?}")?;
    }
    write!(f, " from {location}")
}
