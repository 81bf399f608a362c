//! Plans and schedules `up` for 500 and for 5,000 simulated hosts, and compares time and peak memory.
//! `cargo bench --bench scale -- [WORD]` runs the cases whose name holds WORD.

#[allow(dead_code)]
#[path = "../tests/plan/simulation.rs"]
mod simulation;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use kbs::graph::{Ended, run_graph};
use simulation::{Link, Site};
use std::process::Command;
use std::time::Instant;

const SIZES: [usize; 2] = [500, 5000];
const TARGET: f64 = 12.0;
const RUNS: usize = 3;
const MASTERS: usize = 3;
const HOSTS_AT_ONCE: usize = 40;
const FLANNEL: &str = "network: {pods: 10.128.0.0/9, cni: flannel}";
const BRIDGE: &str = "network: {pods: 10.128.0.0/9, cni: bridge}";

type Build = fn(usize) -> Site;

const CASES: [(&str, Build); 5] = [
    ("fresh, flannel", |workers| Site::fresh(MASTERS, workers, FLANNEL)),
    ("fresh, bridge", |workers| Site::fresh(MASTERS, workers, BRIDGE)),
    ("running, flannel", |workers| Site::running(MASTERS, workers, FLANNEL)),
    ("half away, flannel", |workers| {
        let mut site = Site::running(MASTERS, workers, FLANNEL);
        site.hosts[MASTERS..].iter_mut().step_by(2).for_each(|host| host.link = Link::Off);
        site
    }),
    ("running, bridge", |workers| Site::running(MASTERS, workers, BRIDGE)),
];

fn peak_kib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("peak memory needs Linux's /proc")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the kernel gives no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// Prints the seconds, the peak memory and the steps. With no case, it is the baseline.
fn child(case: &str, hosts: usize) -> Result<()> {
    let (mut seconds, mut steps) = (0.0, 0);
    if let Some((_, build)) = CASES.iter().find(|(name, _)| *name == case) {
        let survey = build(hosts - MASTERS).survey();
        let start = Instant::now();
        let plan = survey.up().map_err(|failure| anyhow!("{failure:?}"))?;
        let ended =
            run_graph(&plan.steps, HOSTS_AT_ONCE, |_| async { true }).now_or_never().context("the graph stalled")?;
        (seconds, steps) = (start.elapsed().as_secs_f64(), ended.len());
        ensure!(ended.iter().all(|end| *end == Ended::Done), "a step did not run");
        // With hosts away, a plan that changes nothing still waits for health.
        let fits = match case.split(',').next() {
            Some("fresh") => plan.changes().count() > hosts,
            Some("half away") => steps > 0 && plan.changes().count() == 0,
            _ => steps == 0,
        };
        ensure!(fits, "{steps} steps are wrong for this case");
    }
    println!("{seconds} {} {steps}", peak_kib()?);
    Ok(())
}

/// The medians of what `child` prints.
fn measure(case: &str, hosts: usize) -> Result<[f64; 3]> {
    let mut columns: [Vec<f64>; 3] = Default::default();
    for _ in 0..RUNS {
        let output = Command::new(std::env::current_exe()?).args(["--child", case, &hosts.to_string()]).output()?;
        ensure!(output.status.success(), "{case}, {hosts} hosts: {}", String::from_utf8_lossy(&output.stderr));
        for (column, word) in columns.iter_mut().zip(String::from_utf8(output.stdout)?.split_whitespace()) {
            column.push(word.parse()?);
        }
    }
    Ok(columns.map(|mut column| {
        column.sort_by(f64::total_cmp);
        column[RUNS / 2]
    }))
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, case, hosts] = args.as_slice()
        && flag == "--child"
    {
        return child(case, hosts.parse()?);
    }
    // `cargo test` runs this too, without the flag, and so finds a case that no longer works.
    if !args.iter().any(|arg| arg == "--bench") {
        return CASES.iter().try_for_each(|(case, _)| child(case, 10));
    }
    let word = args.iter().find(|arg| !arg.starts_with('-')).map_or("", String::as_str);
    let [_, baseline, _] = measure("", 0)?;
    println!("Medians of {RUNS}. Memory is the peak, facts and simulation included, above an idle process.");
    for (case, _) in CASES.iter().filter(|(name, _)| name.contains(word)) {
        println!("\n{case}");
        let mut rows = Vec::new();
        for hosts in SIZES {
            let [seconds, peak, steps] = measure(case, hosts)?;
            let mib = (peak - baseline) / 1024.0;
            println!("{hosts:>7} hosts {steps:>7} steps {:>9.1} ms {mib:>8.1} MiB", seconds * 1000.0);
            rows.push((seconds, mib));
        }
        let (time, memory) = (rows[1].0 / rows[0].0, rows[1].1 / rows[0].1);
        let verdict = if time.max(memory) <= TARGET { "within" } else { "OVER" };
        println!("  time {time:.1}x, memory {memory:.1}x: {verdict} the target of {TARGET}x");
    }
    Ok(())
}
