//! Runs the examples of this package. The others have their tests beside them.

mod launch;

use launch::{example, output_of};
use std::path::Path;

#[tokio::test]
async fn resize_prints_its_way_there_and_back() {
    let output = output_of(&mut example("resize", Path::new("."))).await;
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(
        [
            text.matches("10   15     20 |").count(),
            text.matches("20   20    100 |").count()
        ],
        [8, 4]
    );
    assert!(output.status.success());
}
