//! The CPU quota of the process's control group, in either version of the hierarchy.
//!
//! `available_parallelism` reads it too, but rounds it down and mixes in the calling thread's affinity.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    One,
    Two,
}

/// A mounted hierarchy that may have the CPU controller.
#[derive(Debug)]
struct Mount {
    version: Version,
    /// The group that appears at `point`.
    root: PathBuf,
    point: PathBuf,
}

/// The quota in whole CPUs, rounded up, if there is one.
pub(super) fn quota() -> io::Result<Option<usize>> {
    static MOUNTS: OnceLock<Vec<Mount>> = OnceLock::new();
    let mounts = match MOUNTS.get() {
        Some(mounts) => mounts,
        None => {
            let table = read(Path::new("/proc/self/mountinfo"))?;
            MOUNTS.get_or_init(|| table.lines().filter_map(Mount::parse).collect())
        }
    };
    tightest_quota(mounts, &read(Path::new("/proc/self/cgroup"))?)
}

/// A file that is missing or hidden reads as empty, since it sets no limit that can ever be known.
fn read(path: &Path) -> io::Result<String> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(String::new()),
            _ => Err(error),
        },
    }
}

/// A group is bound by its ancestors' quotas as well as its own.
fn tightest_quota(mounts: &[Mount], memberships: &str) -> io::Result<Option<usize>> {
    // The controller belongs to one hierarchy, and version 2 has it only if version 1 does not.
    let found = [Version::One, Version::Two]
        .into_iter()
        .find_map(|version| {
            let group = memberships.lines().find_map(|line| version.group(line))?;
            let mut mounts = mounts.iter().filter(|mount| mount.version == version);
            mounts.find_map(|mount| Some((mount, group.strip_prefix(&mount.root).ok()?)))
        });
    let Some((mount, group)) = found else {
        return Ok(None);
    };
    let mut quotas = Vec::new();
    for group in group.ancestors() {
        quotas.extend(mount.version.quota_in(&mount.point.join(group))?);
    }
    Ok(quotas.into_iter().min())
}

fn lists_cpu(names: &str) -> bool {
    names.split(',').any(|name| name == "cpu")
}

impl Mount {
    /// Reads "id parent device root point options... - type source options".
    fn parse(line: &str) -> Option<Self> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let version = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Version::Two,
            ["cgroup", _, options] if lists_cpu(options) => Version::One,
            _ => return None,
        };
        let unescape = |path: &str| path.replace("\\040", " ").replace("\\134", "\\").into();
        let mut paths = mount.split(' ').skip(3).map(unescape);
        Some(Self {
            version,
            root: paths.next()?,
            point: paths.next()?,
        })
    }
}

impl Version {
    /// Reads "id:controllers:group", if the line is about this version's CPU controller.
    fn group(self, line: &str) -> Option<&Path> {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let matches = match self {
            Self::One => lists_cpu(controllers),
            Self::Two => controllers.is_empty(),
        };
        matches.then(|| Path::new(group))
    }

    /// A group with no quota has "max" or "-1" in place of the number.
    fn quota_in(self, folder: &Path) -> io::Result<Option<usize>> {
        let number = |text: &str, position: usize| -> Option<usize> {
            text.split_whitespace().nth(position)?.parse().ok()
        };
        let text = read(&folder.join(match self {
            Self::One => "cpu.cfs_quota_us",
            Self::Two => "cpu.max",
        }))?;
        let Some(quota) = number(&text, 0) else {
            return Ok(None);
        };
        let period = match self {
            Self::One => number(&read(&folder.join("cpu.cfs_period_us"))?, 0),
            Self::Two => number(&text, 1),
        };
        let period = period.filter(|&period| period > 0);
        Ok(period.map(|period| quota.div_ceil(period)))
    }
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    /// The quota, with `files` under a mount whose line in the table has `root` and `filesystem`.
    fn quota_of(
        root: &str,
        filesystem: &str,
        groups: &str,
        files: &[(&str, &str)],
    ) -> Option<usize> {
        let point = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        for (name, text) in files {
            let path = point.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let escaped = point.path().to_str().unwrap().replace(' ', "\\040");
        let line = format!("37 36 0:33 {root} {escaped} rw shared:9 - {filesystem}");
        tightest_quota(&Vec::from_iter(Mount::parse(&line)), groups).unwrap()
    }

    #[test]
    fn the_tightest_ancestor_counts_and_is_rounded_up() {
        let files = [
            ("a/cpu.max", "190000 100000\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/c/cpu.max", "400000 100000\n"),
        ];
        let quota = |groups: &str| quota_of("/", "cgroup2 cgroup2 rw", groups, &files);
        assert_eq!(quota("0::/a/b/c\n"), Some(2));
        assert_eq!(quota("0::/elsewhere\n"), None);
    }

    #[test]
    fn version_one_is_read_below_the_root_of_its_mount() {
        let quota = |filesystem: &str, limit: &str| {
            let files = [
                ("cpu.cfs_quota_us", limit),
                ("cpu.cfs_period_us", "100000\n"),
            ];
            let groups = "3:cpuset:/\n2:cpu,cpuacct:/docker/1\n0::/\n";
            quota_of("/docker/1", filesystem, groups, &files)
        };
        assert_eq!(quota("cgroup cgroup rw,cpu,cpuacct", "50000\n"), Some(1));
        assert_eq!(quota("cgroup cgroup rw,cpu,cpuacct", "-1\n"), None);
        assert_eq!(quota("cgroup cgroup rw,cpuset", "50000\n"), None);
    }
}
