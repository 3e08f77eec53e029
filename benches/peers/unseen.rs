use crate::{harness::Reading, peer::Peer};
pub const ROWS: [&str; 0] = [];
pub async fn row<P: Peer>(_: usize, _: f64) -> Reading {
    unreachable!()
}
