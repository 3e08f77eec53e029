//! The differential suite: the same cases, with the same expectations, for tokio's function and ours.

macro_rules! against {
    ($name:ident, $function:path, $handle:path) => {
        mod $name {
            use $function as spawn;
            use $handle as JoinHandle;
            include!("context.rs");
            include!("handle.rs");
            include!("runtime.rs");
        }
    };
}

against!(tokios, tokio::task::spawn_blocking, tokio::task::JoinHandle);
against!(
    blocking,
    spawn_bounded::spawn_blocking,
    spawn_bounded::JoinHandle
);
against!(
    bounded,
    spawn_bounded::spawn_bounded,
    spawn_bounded::JoinHandle
);

mod beyond;
