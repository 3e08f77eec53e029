//! How a task ended, whether it ran or not.

use crate::error::TaskError;
use crate::task::TaskId;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

/// How a task ended. It prints as the `outcome` of the task's span does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// It ran and returned.
    Completed,
    /// It ran and panicked, or no thread could ever be created for it.
    Panicked,
    /// It was aborted, or its `submit` was dropped, before it started.
    Aborted,
    /// It was refused.
    Rejected,
    /// A newer task took its permit.
    Displaced,
    /// Its time to start passed.
    Expired,
    /// The pool or its runtime shut down before it started.
    ShutDown,
}

impl Ending {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Panicked => "panicked",
            Self::Aborted => "aborted",
            Self::Rejected => "rejected",
            Self::Displaced => "displaced",
            Self::Expired => "expired",
            Self::ShutDown => "shut_down",
        }
    }
}

impl From<&TaskError> for Ending {
    fn from(error: &TaskError) -> Self {
        match error {
            TaskError::Panicked(_) => Self::Panicked,
            TaskError::Aborted => Self::Aborted,
            TaskError::Rejected | TaskError::TooLarge { .. } | TaskError::WouldDeadlock => {
                Self::Rejected
            }
            TaskError::Displaced => Self::Displaced,
            TaskError::Expired => Self::Expired,
            TaskError::ShutDown => Self::ShutDown,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A task that has ended in any way, as [`on_task_end`](crate::Builder::on_task_end) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskEnd<'a> {
    /// The id that its handle shows.
    pub id: TaskId,
    /// The name from [`TaskBuilder::name`](crate::TaskBuilder::name).
    pub name: Option<&'a str>,
    /// The function that its closure was written in.
    pub function: &'static str,
    /// The call that submitted it.
    pub location: &'static Location<'static>,
    /// How it ended.
    pub ending: Ending,
    /// The time from its call to its start, or to its end if it never started.
    pub waited: Duration,
    /// How long it ran, if it started.
    pub run_time: Option<Duration>,
}
