//! How much more memory this process can get. The system may promise more, and end the process when it is touched.

/// An upper bound, so that nothing is refused that could fit: caches count as free, and so does swap.
#[cfg(target_os = "linux")]
pub(super) fn free_memory() -> usize {
    linux::free_memory(|path| std::fs::read_to_string(path).unwrap_or_default()).min(linux::address_space())
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(super) fn free_memory() -> usize {
    // SAFETY: `sysconf` has no requirements. Its −1 for "unknown" saturates below.
    let (pages, size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages as usize).saturating_mul(size as usize)
}

/// Windows promises only what it has.
#[cfg(not(unix))]
pub(super) fn free_memory() -> usize {
    isize::MAX as usize
}

/// What this process has offered back to the system, which still counts it as used. It is slow to find out.
pub(super) fn lazily_freed() -> usize {
    #[cfg(target_os = "linux")]
    if let Ok(text) = std::fs::read_to_string("/proc/self/smaps_rollup") {
        return linux::field(&text, "LazyFree").unwrap_or(0) << 10;
    }
    0
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;

    /// The number behind a name at the start of a line.
    pub fn field(text: &str, name: &str) -> Option<usize> {
        let value =
            |line: &str| line.strip_prefix(name)?.strip_prefix([':', ' '])?.split_whitespace().next()?.parse().ok();
        text.lines().find_map(value)
    }

    fn sum(text: &str, names: [&str; 2]) -> usize {
        names.iter().filter_map(|name| field(text, name)).sum()
    }

    /// What the machine and every control group around the process leave, such as a container's or a cluster job's.
    pub fn free_memory(read: impl Fn(&Path) -> String) -> usize {
        let machine = read("/proc/meminfo".as_ref());
        let Some(installed) = field(&machine, "MemTotal").map(|size| size << 10) else { return isize::MAX as usize };
        let mut free = installed.saturating_sub(sum(&machine, ["AnonPages", "Shmem"]) << 10);
        for line in read("/proc/self/cgroup".as_ref()).lines() {
            let (root, limit, used, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"], group),
                [_, "memory", group] => {
                    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"], group)
                }
                _ => continue,
            };
            for folder in Path::new(root).join(group.trim_start_matches('/')).ancestors() {
                if folder.starts_with(root)
                    && let Ok(limit) = read(&folder.join(limit)).trim().parse::<usize>()
                    && limit < installed
                {
                    free = free.min(limit.saturating_sub(sum(&read(&folder.join("memory.stat")), used)));
                }
            }
        }
        free + (field(&machine, "SwapFree").unwrap_or(0) << 10)
    }

    /// What `ulimit -v` leaves.
    pub fn address_space() -> usize {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only fills `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
        if limit.rlim_cur == libc::RLIM_INFINITY {
            return usize::MAX;
        }
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        (limit.rlim_cur as usize).saturating_sub(field(&status, "VmSize").unwrap_or(0) << 10)
    }

    #[test]
    fn the_tightest_limit_counts() {
        let free = |groups: &str, files: &[(&str, &str)]| {
            let machine = "MemTotal: 100 kB\nSwapFree: 1 kB\nAnonPages: 15 kB\nShmem: 5 kB\nShmemHugePages: 2 kB";
            let all = [files, &[("/proc/meminfo", machine), ("/proc/self/cgroup", groups)]].concat();
            free_memory(|path| all.iter().find(|file| path == Path::new(file.0)).map_or("", |file| file.1).into())
        };
        assert_eq!(free("0::/", &[("/sys/fs/cgroup/memory.max", "max\n")]), 81 << 10);
        let job = [
            ("/sys/fs/cgroup/job/step/memory.max", "9000\n"),
            ("/sys/fs/cgroup/job/memory.max", "5000\n"),
            ("/sys/fs/cgroup/job/memory.stat", "anon_thp 7\nanon 900\nfile 3000\nshmem 100\n"),
        ];
        assert_eq!(free("0::/job/step", &job), 4000 + 1024);
        // An older container sees its own group as the root.
        let container = [
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("/sys/fs/cgroup/memory/memory.stat", "total_rss 2000\n"),
        ];
        assert_eq!(free("5:pids:/a\n4:memory:/docker/a", &container), 3000 + 1024);
        assert_eq!(free_memory(|_| String::new()), isize::MAX as usize);
    }
}
