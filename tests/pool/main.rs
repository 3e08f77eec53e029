//! The crate's promises, a file for each. They share one binary, which keeps the build short.

mod abort;
mod adapters;
mod api;
mod backpressure;
mod config;
mod deadlines;
mod drop_in;
mod events;
mod growth;
mod hooks;
mod nested;
mod no_threads;
mod order;
mod overload;
mod reaper;
mod resize;
mod shutdown;
mod spans;
mod stats;
mod support;
mod user_code;
