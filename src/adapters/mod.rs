//! The pool in other shapes.

mod stream;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "tower")]
pub use self::tower::{BlockingService, ResponseFuture};
pub use stream::Map;
