//! Sign-up and login. Each hashes a password, which is heavy work.

use crate::failure::Failure;
use crate::pools::Pools;
use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};

#[derive(serde::Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

pub fn routes(pools: Pools) -> Router {
    Router::new()
        .route("/signup", post(signup))
        .route("/login", post(login))
        .with_state(pools)
}

async fn signup(
    State(pools): State<Pools>,
    Json(Credentials { user, password }): Json<Credentials>,
) -> Result<(StatusCode, &'static str), Failure> {
    if user.is_empty() || password.is_empty() {
        let cause = "`user` and `password` must not be empty";
        return Err(Failure::client(StatusCode::BAD_REQUEST, cause));
    }
    let task = pools.hashing.task().abort_on_drop();
    let hash = task.spawn_bounded(move || Argon2::default().hash_password(password.as_bytes()));
    let hash = hash
        .outcome()
        .await?
        .map_err(Failure::internal)?
        .to_string();
    let added = pools
        .database
        .spawn_bounded(move |store| store.add_user(&user, &hash));
    match added.await?? {
        true => Ok((StatusCode::CREATED, "created\n")),
        false => Err(Failure::client(StatusCode::CONFLICT, "that user exists")),
    }
}

async fn login(
    State(pools): State<Pools>,
    Json(Credentials { user, password }): Json<Credentials>,
) -> Result<&'static str, Failure> {
    let stored = pools
        .database
        .spawn_bounded(move |store| store.hash_of(&user));
    let stored = stored.await??.map(|hash| PasswordHash::new(&hash));
    let stored = stored.transpose().map_err(Failure::internal)?;
    let task = pools.hashing.task().abort_on_drop();
    let matches = task.spawn_bounded(move || match stored {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), &hash)
            .is_ok(),
        None => {
            // The same work for an unknown user, so that timing does not tell who exists.
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).ok());
            false
        }
    });
    match matches.outcome().await? {
        true => Ok("welcome\n"),
        false => Err(Failure::client(
            StatusCode::UNAUTHORIZED,
            "wrong user or password",
        )),
    }
}
