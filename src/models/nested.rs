//! Tasks that wait for their own pool.

use super::check;
use super::model::{Model, limits};
use loom::future::block_on;

#[test]
fn a_nested_wait_finishes() {
    check(3, || {
        let model = Model::new(limits(1, 1, 0));
        let inner = model.pool.clone();
        block_on(
            model
                .pool
                .spawn_bounded(move || block_on(inner.spawn_bounded(|| ())).unwrap()),
        )
        .unwrap();
        assert_eq!(model.finish(), 2);
    });
}
