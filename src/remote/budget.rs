//! How much may be open at once, under the process's limit on open files.

/// For the runtime, downloads, the lock's sessions and the watch on nodes.
const SPARE_FILES: usize = 64;
/// A master process's input, and the handle that waits for it.
const FILES_PER_CONNECTION: usize = 2;
/// A socket and both ends of three pipes until the session has opened, and the file that it uploads.
const FILES_PER_SESSION: usize = 8;
const FILES_PER_IDLE_SHELL: usize = 4;
/// Each is an `ssh` process with its own memory, so a higher limit keeps no more.
const MOST_KEPT: usize = 100;
const HIGHEST_LIMIT: u64 = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Hosts at work. Each has a connection, and a session that only reads.
    pub hosts: usize,
    /// Idle connections beyond this are closed.
    pub kept: usize,
    /// Shells that wait for their next script, over all hosts.
    pub idle_shells: usize,
    /// Uploads and scripts that change a host, over all hosts. One host may want several.
    pub changes: usize,
}

impl Budget {
    pub fn within(open_files: usize, wanted_hosts: usize) -> Self {
        let usable = open_files.saturating_sub(SPARE_FILES);
        let kept = (usable / 8).min(MOST_KEPT);
        let idle_shells = (usable / 96).min(MOST_KEPT);
        let left = usable - kept * FILES_PER_CONNECTION - idle_shells * FILES_PER_IDLE_SHELL;
        let reading = FILES_PER_CONNECTION + FILES_PER_SESSION;
        let hosts = wanted_hosts.min(left / (reading + FILES_PER_SESSION)).max(1);
        Self { hosts, kept, idle_shells, changes: (left.saturating_sub(hosts * reading) / FILES_PER_SESSION).max(1) }
    }
}

/// Raises the soft limit as far as is useful and allowed, and returns it.
pub fn raise_open_files() -> usize {
    // A refusal leaves the old limit, which the budget then keeps to.
    let limit = rlimit::increase_nofile_limit(HIGHEST_LIMIT).or_else(|_| rlimit::Resource::NOFILE.get_soft());
    limit.unwrap_or(0).min(HIGHEST_LIMIT).try_into().unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forty_hosts_fit_in_1024_files_and_more_in_a_higher_limit() {
        assert_eq!(Budget::within(1024, 40), Budget { hosts: 40, kept: 100, idle_shells: 10, changes: 40 });
        assert_eq!(Budget::within(1024, 500).hosts, 40);
        assert_eq!(Budget::within(65_536, 500).hosts, 500);
    }

    #[test]
    fn every_host_at_work_can_change_within_the_limit() {
        for open_files in (100..5000).step_by(7) {
            for wanted in [1, 2, 40, 1000, usize::MAX] {
                let Budget { hosts, kept, idle_shells, changes } = Budget::within(open_files, wanted);
                let most = SPARE_FILES + (kept + hosts) * FILES_PER_CONNECTION + (hosts + changes) * FILES_PER_SESSION;
                let most = most + idle_shells * FILES_PER_IDLE_SHELL;
                assert!(most <= open_files && changes >= hosts, "{open_files} files, {wanted} hosts");
            }
        }
    }

    #[test]
    fn a_tiny_limit_still_gives_one_of_each() {
        assert_eq!(Budget::within(0, 40), Budget { hosts: 1, kept: 0, idle_shells: 0, changes: 1 });
    }
}
