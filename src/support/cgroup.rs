//! Reads the memory limits of this process's control group, which is how Slurm, systemd and containers limit memory.
//!
//! A limit may be on any ancestor: Slurm limits the job's group, and runs the process in a subgroup for its task.
//! The kernel documents the files in `admin-guide/cgroup-v2.rst` and `admin-guide/cgroup-v1/memory.rst`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::host_memory::{HostMemory, MemoryLimitKind};

/// A limit this large means that there is none: cgroup v1 reports "unlimited" as a number close to `i64::MAX`.
const UNLIMITED_BYTES: u64 = 1 << 62;

/// The names of the memory controller's files in one version of cgroups.
struct ControlFiles {
    limit_files: &'static [&'static str],
    usage_file: &'static str,
    /// The entries of `memory.stat` that count as used, but that the kernel frees on demand.
    reclaimable_stats: &'static [&'static str],
}

const VERSION_1: ControlFiles = ControlFiles {
    limit_files: &["memory.limit_in_bytes"],
    usage_file: "memory.usage_in_bytes",
    reclaimable_stats: &["total_active_file", "total_inactive_file"],
};
const VERSION_2: ControlFiles = ControlFiles {
    limit_files: &["memory.max", "memory.high"],
    usage_file: "memory.current",
    reclaimable_stats: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// A control group with the memory controller.
pub struct Cgroup {
    control_files: &'static ControlFiles,
    /// The group's folder, and those of its ancestors up to the mount point.
    folders: Vec<PathBuf>,
}

impl Cgroup {
    pub fn of_this_process() -> Option<&'static Self> {
        static OWN_GROUP: OnceLock<Option<Cgroup>> = OnceLock::new();
        let read = |name| fs::read_to_string(name).ok();
        OWN_GROUP.get_or_init(|| Self::find(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)).as_ref()
    }

    /// `groups` and `mounts` are the text of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    fn find(groups: &str, mounts: &str) -> Option<Self> {
        let includes_memory_controller = |list: &str| list.split(',').any(|name| name == "memory");
        // Each line is `number:controllers:path`. Version 2's line has an empty list of controllers. Version 2
        // controls memory only if no version 1 line lists the memory controller.
        let memberships = Vec::from_iter(groups.lines().filter_map(|line| {
            let (_number, controllers_and_path) = line.split_once(':')?;
            controllers_and_path.split_once(':')
        }));
        let version_1_group = memberships.iter().find(|(controllers, _)| includes_memory_controller(controllers));
        let (_, group_path) =
            version_1_group.or_else(|| memberships.iter().find(|(controllers, _)| controllers.is_empty()))?;

        // A later mount hides an earlier one.
        mounts.lines().rev().find_map(|line| {
            // After the dash come the file system's type, its source and its options.
            let (mount, file_system) = line.split_once(" - ")?;
            let control_files = match Vec::from_iter(file_system.split(' '))[..] {
                ["cgroup", _, options] if version_1_group.is_some() && includes_memory_controller(options) => {
                    &VERSION_1
                }
                ["cgroup2", ..] if version_1_group.is_none() => &VERSION_2,
                _ => return None,
            };
            // The fourth field is the path of the group that is mounted, and the fifth is the mount point.
            let mut fields = mount.split(' ').skip(3);
            let (mounted_group, mount_point) = (fields.next()?, Path::new(fields.next()?));
            // In a container, the mounted group may be the container's own rather than the root of the hierarchy.
            let relative_group_path = Path::new(group_path).strip_prefix(mounted_group).ok()?;
            Some(Self {
                control_files,
                folders: relative_group_path.ancestors().map(|group| mount_point.join(group)).collect(),
            })
        })
    }

    /// The lowest limit of this group and its ancestors, and the least free memory under any of their limits. `None` if
    /// none of them has a limit.
    pub fn memory(&self) -> Option<HostMemory> {
        self.folders.iter().filter_map(|folder| self.memory_of(folder)).reduce(HostMemory::limited_by)
    }

    fn memory_of(&self, folder: &Path) -> Option<HostMemory> {
        let read_number = |name: &str| fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let limits = self.control_files.limit_files.iter().filter_map(|name| read_number(name));
        let total = limits.min().filter(|&bytes| bytes < UNLIMITED_BYTES)?;
        let statistics = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let reclaimable: u64 = (statistics.lines().filter_map(|line| line.split_once(' ')))
            .filter(|(name, _)| self.control_files.reclaimable_stats.contains(name))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum();
        let used = read_number(self.control_files.usage_file).unwrap_or(0).saturating_sub(reclaimable);
        Some(HostMemory { total, free: total.saturating_sub(used), limit_kind: Some(MemoryLimitKind::Cgroup) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total and free bytes of a process whose `/proc/self/cgroup` is `groups`, and whose `/proc/self/mountinfo` is
    /// `mount`. In `mount`, `@` stands for the mount point: a temporary folder to which `files` are written.
    fn total_and_free(groups: &str, mount: &str, files: &[(&str, &str)]) -> Option<(u64, u64)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let memory = Cgroup::find(groups, &mount.replace('@', root.path().to_str().unwrap()))?.memory()?;
        Some((memory.total, memory.free))
    }

    #[test]
    fn a_limit_on_an_ancestor_applies_and_the_page_cache_counts_as_free() {
        let mount = "30 24 0:26 / @ rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let files = [
            ("job_7/memory.max", "1000\n"),
            ("job_7/memory.current", "900\n"),
            ("job_7/memory.stat", "anon 300\nfile 600\nactive_file 200\ninactive_file 400\n"),
            ("job_7/step_0/memory.max", "max\n"),
            ("job_7/step_1/memory.high", "800\n"),
            ("job_8/memory.max", "max\n"),
        ];
        assert_eq!(total_and_free("0::/job_7/step_0\n", mount, &files), Some((1000, 700)));
        assert_eq!(total_and_free("0::/job_7/step_1\n", mount, &files), Some((800, 700)));
        assert_eq!(total_and_free("0::/job_8\n", mount, &files), None);
    }

    #[test]
    fn version_1_is_read_in_a_container_that_mounts_only_its_own_group() {
        let mounts = "31 24 0:27 /docker/a @ rw - cgroup cgroup rw,memory\n32 24 0:28 / /none rw - cgroup2 cgroup2 rw";
        let files = [
            ("memory.limit_in_bytes", "2000\n"),
            ("memory.usage_in_bytes", "1500\n"),
            ("memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n"),
            ("task/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(total_and_free("5:cpu:/\n4:memory:/docker/a/task\n0::/\n", mounts, &files), Some((2000, 1500)));
    }
}
