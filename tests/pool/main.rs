//! The crate's promises, a file for each. They share one binary, which keeps the build short.

mod abort;
mod adapters;
mod api;
mod backpressure;
mod blocking;
mod config;
mod deadlines;
mod drop_in;
mod events;
mod growth;
mod hooks;
mod nested;
mod no_threads;
mod order;
mod os_priority;
mod overload;
mod reaper;
mod resize;
mod shutdown;
mod spans;
mod stateful;
mod stats;
mod support;
mod task_stream;
mod timer_thread;
mod user_code;
