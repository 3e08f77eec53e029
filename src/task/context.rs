//! Values that a pool captures at each call and restores around the closure.

use crate::sys::unwind::contain;
use std::sync::Arc;

/// One [`Builder::context`](crate::Builder::context), with its type erased.
pub(crate) type Capture = Box<dyn Fn(Option<Context>) -> Option<Context> + Send + Sync>;

/// What was captured for one task.
pub(crate) struct Context(Box<dyn Restore>);

trait Restore: Send {
    fn around(self: Box<Self>, run: &mut dyn FnMut());
}

struct Captured<C, R> {
    value: C,
    restore: Arc<R>,
    /// What the pool's earlier contexts captured. They are restored first.
    outer: Option<Context>,
}

impl<C: Send, R: Fn(C, &mut dyn FnMut()) + Send + Sync> Restore for Captured<C, R> {
    fn around(self: Box<Self>, run: &mut dyn FnMut()) {
        let Self {
            value,
            restore,
            outer,
        } = *self;
        Context::around(outer, || exactly_once(run, |run| restore(value, run)));
    }
}

/// Calls `run` once, whether `scope` calls it once, twice or never, or panics.
fn exactly_once<T>(run: impl FnOnce() -> T, scope: impl FnOnce(&mut dyn FnMut())) -> T {
    let (mut run, mut result) = (Some(run), None);
    let mut once = || result = result.take().or_else(|| run.take().map(|run| run()));
    contain(|| scope(&mut once));
    once();
    result.expect("a task's body does not unwind")
}

impl Context {
    pub(crate) fn capturing<C: Send + 'static>(
        capture: impl Fn() -> C + Send + Sync + 'static,
        restore: impl Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
    ) -> Capture {
        let restore = Arc::new(restore);
        Box::new(move |outer| match contain(&capture) {
            None => outer,
            Some(value) => Some(Self(Box::new(Captured {
                value,
                restore: Arc::clone(&restore),
                outer,
            }))),
        })
    }

    /// Calls `run`, which must not unwind, inside the context if there is one.
    #[inline]
    pub(crate) fn around<T>(context: Option<Self>, run: impl FnOnce() -> T) -> T {
        match context {
            None => run(),
            Some(context) => exactly_once(run, |run| context.0.around(run)),
        }
    }
}
