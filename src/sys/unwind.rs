//! Keeps a panic in user code from taking more than that code with it.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) type Payload = Box<dyn Any + Send>;

#[inline]
pub(crate) fn catch<T>(user_code: impl FnOnce() -> T) -> Result<T, Payload> {
    catch_unwind(AssertUnwindSafe(user_code))
}

/// Runs code whose panic has nobody to go to. The panic hook has already reported it.
#[inline]
pub(crate) fn contain<T>(user_code: impl FnOnce() -> T) -> Option<T> {
    catch(user_code).map_err(discard).ok()
}

#[cold]
fn discard(payload: Payload) {
    // A payload's destructor can panic too, and so could the next one's, without end.
    if let Err(next) = catch(|| drop(payload)) {
        std::mem::forget(next);
    }
}
