//! Sets the default beside `off` at a point, and judges it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::Result;
use datafusion_readahead::{Policy, ReadAhead, Tables};
use indicatif::ProgressBar;
use readahead_sim::Request;

use crate::files::Files;
use crate::point::Point;
use crate::run::Run;
use crate::workload::Workload;

/// The default may take this many times `off`'s time, and one round trip.
const TOLERANCE: f64 = 1.05;
/// The share of the link that a large scan must use.
const FULL_LINK: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Holds,
    /// There is nothing to hold the default to.
    OffFails,
    Fails,
    WrongRows,
    Slower,
    IdleLink,
}

impl Verdict {
    pub(crate) fn is_miss(&self) -> bool {
        !matches!(self, Self::Holds | Self::OffFails)
    }
}

pub(crate) struct Trial {
    pub(crate) point: Point,
    pub(crate) off: Run,
    pub(crate) default: Run,
    pub(crate) rows_agree: bool,
}

impl Trial {
    pub(crate) fn of(point: Point, files: &Files) -> Self {
        let mut off = Run::of(
            &point,
            ReadAhead::new()
                .with_policy(Policy::Off)
                .with_tables(Tables::Stock),
            files,
        );
        let mut default = Run::of(&point, ReadAhead::new(), files);
        let rows_agree = match point.workload.returns_any_rows() {
            true => default.rows.len() == off.rows.len(),
            false => default.rows == off.rows,
        };
        // A sweep keeps hundreds of trials.
        (off.rows, default.rows) = Default::default();
        Self {
            point,
            off,
            default,
            rows_agree,
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        if self.off.error.is_some() {
            Verdict::OffFails
        } else if self.default.error.is_some() {
            Verdict::Fails
        } else if !self.rows_agree {
            Verdict::WrongRows
        } else if self.default.query > self.off.query.mul_f64(TOLERANCE) + self.point.round_trip() {
            Verdict::Slower
        } else if self.point.workload == Workload::LargeScan && self.link_use() < FULL_LINK {
            Verdict::IdleLink
        } else {
            Verdict::Holds
        }
    }

    /// `None` unless both gave the same answer.
    pub(crate) fn speed_up(&self) -> Option<f64> {
        let is_answered = self.off.error.is_none() && self.default.error.is_none();
        let seconds = |run: &Run| run.query.max(self.point.round_trip()).as_secs_f64();
        (is_answered && self.rows_agree).then(|| seconds(&self.off) / seconds(&self.default))
    }

    /// Bytes beyond `off`'s don't count: fetching them twice would also keep a link busy.
    pub(crate) fn link_use(&self) -> f64 {
        let useful = self.off.stats.bytes.min(self.default.stats.bytes) as f64;
        useful / self.default.query.as_secs_f64() / self.point.link_bytes_per_second() as f64
    }

    fn runs(&self) -> [(&'static str, &Run); 2] {
        [("off", &self.off), ("default", &self.default)]
    }

    pub(crate) fn request_logs(&self) -> String {
        let log = |(name, run): (&str, &Run)| {
            let lines: String = run.requests.iter().map(log_line).collect();
            format!("Requests of {name}, in ms from the start of the query:\n{lines}\n")
        };
        self.runs().map(log).concat()
    }
}

fn log_line(request: &Request) -> String {
    let end = request.finished.map(|end| format!("{:.2}", ms(end)));
    format!(
        "{:>11.2} {:>11}  {:<7} {:<4} {} {:?} ({} bytes)\n",
        ms(request.sent),
        end.unwrap_or_default(),
        format!("{:?}", request.outcome),
        format!("{:?}", request.kind),
        request.path,
        request.range,
        request.range.end - request.range.start,
    )
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict() {
            Verdict::Holds => "holds",
            Verdict::OffFails => "off fails",
            Verdict::Fails => "MISS, the default fails",
            Verdict::WrongRows => "MISS, the rows differ",
            Verdict::Slower => "MISS, slower than off",
            Verdict::IdleLink => "MISS, the link idles",
        };
        writeln!(f, "{verdict}: bench.sh sweep point {}", self.point)?;
        for (name, run) in self.runs() {
            match &run.error {
                Some(error) => write!(f, "  {name:<7} {}", error.lines().next().unwrap_or(""))?,
                None => write!(f, "  {name:<7} {:>11.1} ms", ms(run.query))?,
            }
            writeln!(
                f,
                "  open {:>9.1} ms  GETs {:>5}  at once {:>4}  refused {:>4}  MB {:>7.1}  spills {}",
                ms(run.open),
                run.stats.gets,
                run.stats.peak_in_flight,
                run.stats.refused,
                run.stats.bytes as f64 / 1e6,
                run.spills,
            )?;
        }
        if self.point.workload == Workload::LargeScan && self.speed_up().is_some() {
            writeln!(
                f,
                "  the default uses {:.0}% of the link",
                self.link_use() * 100.0
            )?;
        }
        Ok(())
    }
}

/// Runs `points` on `jobs` threads, and prints those worth a look as they end.
pub(crate) fn run_all(points: &[Point], jobs: usize) -> Result<Vec<Trial>> {
    let files = Files::for_points(points)?;
    let (next, bar) = (AtomicUsize::new(0), ProgressBar::new(points.len() as u64));
    let work = || {
        let mut trials = Vec::new();
        while let Some(point) = points.get(next.fetch_add(1, Ordering::Relaxed)) {
            let trial = Trial::of(*point, &files);
            if trial.verdict() != Verdict::Holds || point.workload == Workload::LargeScan {
                bar.suspend(|| print!("{trial}"));
            }
            bar.inc(1);
            trials.push(trial);
        }
        trials
    };
    let trials = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended
            .flat_map(|trials| trials.expect("a point panicked"))
            .collect()
    });
    bar.finish_and_clear();
    Ok(trials)
}
