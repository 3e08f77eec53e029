//! Runs the example as a user would.

#![cfg(unix)]

#[path = "../../tests/examples/launch.rs"]
mod launch;

use launch::{example, output_of};
use std::path::{Path, PathBuf};

const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A dependency of these tests, such as tempfile, would be built by everyone who runs the example.
fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

#[tokio::test]
async fn checksum_prints_sha256sums_lines_for_regular_files() {
    let folder = empty_folder("regular-files");
    for name in [
        "plain",
        "a\nb\\c",
        "deep/target/kept",
        "target/skipped",
        ".git/skipped",
    ] {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "abc").unwrap();
    }
    std::os::unix::fs::symlink("plain", folder.join("link")).unwrap();

    let output = output_of(&mut example("checksum", &folder)).await;
    let mut lines: Vec<&str> = std::str::from_utf8(&output.stdout)
        .unwrap()
        .lines()
        .collect();
    lines.sort_unstable();
    let expected = [
        format!("\\{ABC}  ./a\\nb\\\\c"),
        format!("{ABC}  ./deep/target/kept"),
        format!("{ABC}  ./plain"),
    ];
    assert_eq!(lines, expected);
    assert!(output.status.success() && output.stderr.is_empty());

    let output = output_of(example("checksum", &folder).arg("target")).await;
    assert_eq!(output.stdout, format!("{ABC}  target/skipped\n").as_bytes());
    let output = output_of(example("checksum", &folder).arg("missing")).await;
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("missing")
    );
}

/// Permissions do not stop root, but a path that is too long to open stops anyone.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn checksum_reports_an_unreadable_file_and_goes_on() {
    let folder = empty_folder("unreadable-file");
    let long_name = "n".repeat(250);
    for name in ["a", &long_name, "z"] {
        std::fs::write(folder.join(name), "abc").unwrap();
    }
    let long_way_here = "../unreadable-file/".repeat(205);
    let output = output_of(example("checksum", &folder).arg(long_way_here)).await;
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).matches(ABC).count(),
        2
    );
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains(&long_name)
    );
}
