//! The CPU quota of the process's control group, in either version of the hierarchy.
//!
//! `available_parallelism` reads it too, but rounds it down and mixes in the calling thread's affinity.
//! The files stay open, since opening one now and then could take the program's last descriptor
//! just as the program needs it.

use super::fork::PerProcess;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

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

/// The open files of one group that can have a quota.
struct Limit {
    quota: File,
    /// Version 2 has the period in the file of the quota.
    period: Option<File>,
}

/// The open files that say which group the process is in, and what limits it.
struct Reader {
    mounts: Vec<Mount>,
    memberships: Option<File>,
    /// The memberships that `limits` were opened for.
    known: String,
    limits: Vec<Limit>,
}

/// The quota in whole CPUs, rounded up, if there is one.
pub(super) fn quota() -> io::Result<Option<usize>> {
    static READER: PerProcess<Mutex<Option<Reader>>> = PerProcess::new();
    let mut reader = READER.lock().unwrap_or_else(PoisonError::into_inner);
    match &mut *reader {
        Some(reader) => reader.quota(),
        none => none.insert(Reader::open(Path::new("/proc/self"))?).quota(),
    }
}

/// `None` for a file that is missing or hidden, since it sets no limit that can ever be known.
fn open(path: &Path) -> io::Result<Option<File>> {
    File::open(path)
        .map(Some)
        .or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(None),
            _ => Err(error),
        })
}

fn read(file: Option<&File>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(mut file) = file {
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Reader {
    /// `process` is a folder of `/proc`.
    fn open(process: &Path) -> io::Result<Self> {
        let table = read(open(&process.join("mountinfo"))?.as_ref())?;
        Ok(Self {
            mounts: table.lines().filter_map(Mount::parse).collect(),
            memberships: open(&process.join("cgroup"))?,
            known: String::new(),
            limits: Vec::new(),
        })
    }

    fn quota(&mut self) -> io::Result<Option<usize>> {
        let memberships = read(self.memberships.as_ref())?;
        if memberships != self.known {
            self.limits = self.open_limits(&memberships)?;
            self.known = memberships;
        }
        let quotas: io::Result<Vec<_>> = self.limits.iter().map(Limit::cpus).collect();
        Ok(quotas?.into_iter().flatten().min())
    }

    /// A group is bound by its ancestors' quotas as well as its own.
    fn open_limits(&self, memberships: &str) -> io::Result<Vec<Limit>> {
        // The controller belongs to one hierarchy, and version 2 has it only if version 1 does not.
        let found = [Version::One, Version::Two]
            .into_iter()
            .find_map(|version| {
                let group = memberships.lines().find_map(|line| version.group(line))?;
                let mut mounts = self.mounts.iter().filter(|mount| mount.version == version);
                mounts.find_map(|mount| Some((mount, group.strip_prefix(&mount.root).ok()?)))
            });
        let Some((mount, group)) = found else {
            return Ok(Vec::new());
        };
        let open = |group: &Path| Limit::open(mount.version, &mount.point.join(group)).transpose();
        group.ancestors().filter_map(open).collect()
    }
}

impl Limit {
    fn open(version: Version, folder: &Path) -> io::Result<Option<Self>> {
        let open = |name: &str| open(&folder.join(name));
        let (quota, period) = match version {
            Version::One => (open("cpu.cfs_quota_us")?, open("cpu.cfs_period_us")?),
            Version::Two => (open("cpu.max")?, None),
        };
        Ok(quota.map(|quota| Self { quota, period }))
    }

    /// A group with no quota has "max" or "-1" in place of the number.
    fn cpus(&self) -> io::Result<Option<usize>> {
        let text = read(Some(&self.quota))? + " " + &read(self.period.as_ref())?;
        let mut numbers = text.split_whitespace().map(str::parse::<usize>);
        Ok(match (numbers.next(), numbers.next()) {
            (Some(Ok(quota)), Some(Ok(period @ 1..))) => Some(quota.div_ceil(period)),
            _ => None,
        })
    }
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
}

#[cfg(all(test, not(spawn_bounded_loom)))]
mod tests {
    use super::*;

    /// A folder that is both the process's in `/proc` and the mount point of its hierarchy.
    struct Hierarchy(tempfile::TempDir, Reader);

    impl Hierarchy {
        /// The mount's line in the table has `root` and `filesystem`.
        fn mount(root: &str, filesystem: &str) -> Self {
            let point = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
            let escaped = point.path().to_str().unwrap().replace(' ', "\\040");
            let line = format!("37 36 0:33 {root} {escaped} rw shared:9 - {filesystem}");
            std::fs::write(point.path().join("mountinfo"), line).unwrap();
            std::fs::write(point.path().join("cgroup"), "").unwrap();
            let reader = Reader::open(point.path()).unwrap();
            Self(point, reader)
        }

        fn quota_after(&mut self, writes: &[(&str, &str)]) -> Option<usize> {
            for (name, text) in writes {
                let path = self.0.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            self.1.quota().unwrap()
        }
    }

    #[test]
    fn the_tightest_ancestor_counts_rounded_up_and_changes_are_followed() {
        let mut groups = Hierarchy::mount("/", "cgroup2 cgroup2 rw");
        let files = [
            ("a/cpu.max", "190000 100000\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/c/cpu.max", "400000 100000\n"),
            ("cgroup", "0::/a/b/c\n"),
        ];
        assert_eq!(groups.quota_after(&files), Some(2));
        assert_eq!(groups.quota_after(&[("a/cpu.max", "max 1\n")]), Some(4));
        assert_eq!(groups.quota_after(&[("cgroup", "0::/elsewhere\n")]), None);
    }

    #[test]
    fn version_one_is_read_below_the_root_of_its_mount() {
        let quota = |filesystem: &str, limit: &str| {
            let files = [
                ("cpu.cfs_quota_us", limit),
                ("cpu.cfs_period_us", "100000\n"),
                ("cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/1\n0::/\n"),
            ];
            Hierarchy::mount("/docker/1", filesystem).quota_after(&files)
        };
        assert_eq!(quota("cgroup cgroup rw,cpu,cpuacct", "50000\n"), Some(1));
        assert_eq!(quota("cgroup cgroup rw,cpu,cpuacct", "-1\n"), None);
        assert_eq!(quota("cgroup cgroup rw,cpuset", "50000\n"), None);
    }
}
