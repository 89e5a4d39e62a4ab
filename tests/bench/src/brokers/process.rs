//! A process, its log, and what it uses.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

const PATIENCE: Duration = Duration::from_mins(10);
const SAMPLING: Duration = Duration::from_millis(20);

/// What a process took for some work.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Seconds on all cores, in the kernel too.
    pub cpu: f64,
    pub megabytes_written: f64,
    /// Its memory without the page cache, sampled every 20 ms.
    pub peak_megabytes: f64,
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    /// Starts a program that logs to standard error.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        let (log, (sender, lines)) = (BufReader::new(child.stderr.take().context("no log")?), channel());
        std::thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { child, lines })
    }

    /// The next entry of the log that has `text`, up to that line. Indented lines continue an entry.
    pub fn wait_for(&self, text: &str) -> Result<String> {
        let mut entry = String::new();
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            entry = if line.starts_with('\t') { entry + &line } else { line };
            if entry.contains(text) {
                return Ok(entry);
            }
        }
        bail!("the process never logged {text:?}; its last entry was: {entry}")
    }

    /// Does `work`, and says what that cost this process.
    pub fn measure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
        let (id, (working, finished)) = (self.child.id(), channel::<()>());
        let watch = move || {
            let ticks = std::iter::from_fn(|| {
                finished.recv_timeout(SAMPLING).err().filter(|it| *it == RecvTimeoutError::Timeout)
            });
            ticks.filter_map(|_| megabytes(id).ok()).fold(0.0, f64::max)
        };
        let (watcher, cpu, written, started) =
            (std::thread::spawn(watch), self.cpu()?, figure(id, "io", "wchar:")?, Instant::now());
        let (result, seconds) = (work()?, started.elapsed().as_secs_f64());
        let (cpu, megabytes_written) = (self.cpu()? - cpu, (figure(id, "io", "wchar:")? - written) / 1e6);
        drop(working);
        let peak_megabytes = watcher.join().ok().context("the watcher panicked")?.max(self.megabytes()?);
        Ok((result, Cost { seconds, cpu, megabytes_written, peak_megabytes }))
    }

    /// Its memory without the page cache.
    pub fn megabytes(&self) -> Result<f64> {
        megabytes(self.child.id())
    }

    /// Its seconds on all cores so far, in the kernel too.
    pub fn cpu(&self) -> Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let user_and_system = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        // A JVM exits with 128 and the signal's number.
        ensure!(matches!(status.code(), Some(0 | 143)), "the broker ended with {status}");
        Ok(())
    }
}

fn megabytes(id: u32) -> Result<f64> {
    Ok(figure(id, "status", "RssAnon:")? * 1024.0 / 1e6)
}

fn figure(id: u32, file: &str, name: &str) -> Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{id}/{file}"))?;
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        .with_context(|| format!("no {name}"))
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
