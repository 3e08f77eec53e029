//! How errors become responses.

use crate::request_id;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use spawn_bounded::{Refused, StateError, StreamError, TaskError};

#[derive(Debug)]
pub enum Failure {
    /// The client is at fault, and is told why.
    Client(StatusCode, String),
    /// The work never started, so the client may try again.
    Overloaded,
    Internal(String),
}

impl Failure {
    pub fn client(status: StatusCode, cause: impl ToString) -> Self {
        Self::Client(status, cause.to_string())
    }

    pub fn internal(error: impl ToString) -> Self {
        Self::Internal(error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Client(status, cause) => (status, cause + "\n").into_response(),
            Self::Overloaded => {
                let retry = [(header::RETRY_AFTER, "1")];
                (StatusCode::SERVICE_UNAVAILABLE, retry, "overloaded\n").into_response()
            }
            Self::Internal(error) => {
                tracing::error!(request = request_id::current(), error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::TooLarge { .. } => Self::client(StatusCode::PAYLOAD_TOO_LARGE, error),
            TaskError::Panicked(_) | TaskError::WouldDeadlock => Self::internal(error),
            _ => Self::Overloaded,
        }
    }
}

impl From<Refused<()>> for Failure {
    fn from(refused: Refused<()>) -> Self {
        TaskError::from(refused).into()
    }
}

impl From<StateError> for Failure {
    fn from(error: StateError) -> Self {
        match error {
            StateError::Task(error) => error.into(),
            _ => Self::internal(error),
        }
    }
}

impl From<StreamError> for Failure {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Task(error) => error.into(),
            _ => Self::internal(error),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(error)
    }
}
