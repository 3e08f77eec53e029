//! The routes.

use crate::store::Store;
use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use spawn_bounded::TaskError;

/// Where blocking work goes. The benchmark runs the same routes on tokio's pool.
pub trait Offload: Clone + Send + Sync + 'static {
    fn hash<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, TaskError>> + Send;

    fn query<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> impl Future<Output = Result<R, TaskError>> + Send;
}

#[derive(serde::Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

enum Failure {
    Overloaded,
    Internal(String),
}

fn internal(error: impl ToString) -> Failure {
    Failure::Internal(error.to_string())
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        match error {
            TaskError::Panicked(_) => internal(error),
            _ => Self::Overloaded,
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Overloaded => (
                StatusCode::SERVICE_UNAVAILABLE,
                [(header::RETRY_AFTER, "1")],
                "overloaded\n",
            )
                .into_response(),
            Self::Internal(error) => {
                tracing::error!(error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}

type Answer = Result<(StatusCode, &'static str), Failure>;

pub fn routes<O: Offload>(offload: O, store: Store) -> Router {
    Router::new()
        .route("/signup", post(signup::<O>))
        .route("/login", post(login::<O>))
        .route("/health", get(async || "ok\n"))
        .layer(DefaultBodyLimit::max(16 << 10))
        .with_state((offload, store))
}

async fn signup<O: Offload>(
    State((offload, store)): State<(O, Store)>,
    Json(new): Json<Credentials>,
) -> Answer {
    let Credentials { user, password } = new;
    if user.is_empty() || password.is_empty() {
        return Ok((
            StatusCode::BAD_REQUEST,
            "`user` and `password` must not be empty\n",
        ));
    }
    let hash = offload
        .hash(move || Argon2::default().hash_password(password.as_bytes()))
        .await?;
    let hash = hash.map_err(internal)?.to_string();
    Ok(
        match offload
            .query(move || store.add(&user, &hash))
            .await?
            .map_err(internal)?
        {
            true => (StatusCode::CREATED, "created\n"),
            false => (StatusCode::CONFLICT, "that user exists\n"),
        },
    )
}

async fn login<O: Offload>(
    State((offload, store)): State<(O, Store)>,
    Json(given): Json<Credentials>,
) -> Answer {
    let Credentials { user, password } = given;
    let stored = offload
        .query(move || store.hash_of(&user))
        .await?
        .map_err(internal)?;
    let stored = stored
        .map(|hash| PasswordHash::new(&hash))
        .transpose()
        .map_err(internal)?;
    let matches = offload.hash(move || match stored {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), &hash)
            .is_ok(),
        None => {
            // The same work for an unknown user, so that timing does not tell who exists.
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).ok());
            false
        }
    });
    Ok(match matches.await? {
        true => (StatusCode::OK, "welcome\n"),
        false => (StatusCode::UNAUTHORIZED, "wrong user or password\n"),
    })
}
