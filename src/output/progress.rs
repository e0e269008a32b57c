//! A live line on the terminal for each running step.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use rustix::termios::{self, LocalModes};

const FRAME: Duration = Duration::from_millis(100);

pub struct Progress(Arc<Screen>);

struct Screen {
    bars: MultiProgress,
    lines: Mutex<HashMap<String, Line>>,
}

struct Line {
    activity: String,
    since: Instant,
    /// Made on its first frame.
    bar: Option<ProgressBar>,
}

impl Progress {
    /// Starts the live lines, unless stderr is no terminal.
    pub fn start() -> Option<Self> {
        let screen = Arc::new(Screen { bars: MultiProgress::new(), lines: Mutex::default() });
        if !std::io::stderr().is_terminal() || screen.bars.is_hidden() {
            return None;
        }
        let weak = Arc::downgrade(&screen);
        std::thread::spawn(move || animate(&weak));
        Some(Self(screen))
    }

    pub fn set(&self, dir: &str, activity: Option<&str>) {
        let mut lines = self.0.lines.lock();
        match activity {
            Some(activity) => {
                let line = lines.entry(dir.into()).or_insert_with(|| Line {
                    activity: String::new(),
                    since: Instant::now(),
                    bar: None,
                });
                line.activity = activity.lines().next().unwrap_or_default().into();
            }
            None => {
                if let Some(bar) = lines.remove(dir).and_then(|line| line.bar) {
                    bar.finish_and_clear();
                    self.0.bars.remove(&bar);
                }
            }
        }
    }

    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.bars.suspend(print)
    }
}

fn animate(screen: &Weak<Screen>) {
    let style = ProgressStyle::with_template("{spinner:.cyan} {prefix:.dim} {wide_msg}")
        .expect("the template is valid");
    while let Some(screen) = screen.upgrade() {
        // With the echo off, a command is asking for a password, and a frame would erase its prompt.
        let is_prompting = termios::tcgetattr(std::io::stderr())
            .is_ok_and(|terminal| !terminal.local_modes.contains(LocalModes::ECHO));
        if !is_prompting {
            draw(&screen, &style);
        }
        std::thread::sleep(FRAME);
    }
}

fn draw(screen: &Screen, style: &ProgressStyle) {
    for (dir, line) in screen.lines.lock().iter_mut() {
        let bar = line
            .bar
            .get_or_insert_with(|| screen.bars.add(ProgressBar::new_spinner().with_style(style.clone())));
        bar.set_prefix(format!("{:>4.1}s", line.since.elapsed().as_secs_f64()));
        bar.set_message(format!("{dir}: {}", line.activity));
        bar.tick();
    }
}
