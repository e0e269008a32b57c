//! Looking at processes and the machine from outside.

use std::thread::available_parallelism;
use std::time::Duration;

use sysinfo::{CpuRefreshKind, Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// Whether a process exists and has not ended.
pub fn is_alive(pid: u32) -> bool {
    look_up(&mut system(), pid).is_some_and(|it| it.status() != ProcessStatus::Zombie)
}

/// The processor, memory and system, to print beside a measurement.
pub fn hardware() -> String {
    let mut system = system();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.refresh_memory();
    format!(
        "{} cores of {}, {} GiB, {}",
        available_parallelism().unwrap(),
        system.cpus().first().map_or("", |cpu| cpu.brand().trim()),
        system.total_memory() >> 30,
        System::long_os_version().unwrap_or_default(),
    )
}

/// What one process used, without its children.
///
/// It is sampled every few milliseconds, because the kernel's totals for a child that has ended
/// include that child's own children.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// User and system time, over all its threads.
    pub cpu: Duration,
    /// The most resident memory, in bytes.
    pub peak_memory: u64,
}

pub(crate) struct Meter {
    system: System,
    pid: u32,
    pub usage: Usage,
}

impl Meter {
    pub fn new(pid: u32) -> Meter {
        Meter { system: system(), pid, usage: Usage::default() }
    }

    pub fn sample(&mut self) {
        if let Some(process) = look_up(&mut self.system, self.pid) {
            let cpu = Duration::from_millis(process.accumulated_cpu_time());
            self.usage.cpu = self.usage.cpu.max(cpu);
            self.usage.peak_memory = self.usage.peak_memory.max(process.memory());
        }
    }
}

fn system() -> System {
    System::new().expect("a system that sysinfo supports")
}

fn look_up(system: &mut System, pid: u32) -> Option<&Process> {
    let pid = Pid::from_u32(pid);
    let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory();
    let only = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(only, true, wanted.without_tasks());
    system.process(pid)
}
