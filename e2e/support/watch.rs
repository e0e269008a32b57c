//! Driving a `--watch`.

use std::fs;

use lab::{Lab, Running};

/// The result lines so far, without their times: `1 step: 1 created`.
pub fn results(watch: &Running) -> Vec<String> {
    let result = regex::Regex::new(r"(?m)^(\d+ steps?) in [0-9.]+s(: .*)\n").unwrap();
    result.captures_iter(&watch.stderr()).map(|parts| format!("{}{}", &parts[1], &parts[2])).collect()
}

/// Starts a watch, and waits for the end of its first run.
#[track_caller]
pub fn watching(lab: &Lab, args: &str) -> Running {
    let mut watch = lab.start(&format!("--watch {args}"));
    watch.wait_until("the first run has ended", |watch| !results(watch).is_empty());
    watch
}

/// Saves as an editor does, by renaming a whole new file into place.
pub fn save(lab: &Lab, path: &str, text: impl AsRef<str>) {
    lab.write("saving.tmp", text);
    fs::rename(lab.path("saving.tmp"), lab.path(path)).unwrap();
}

/// Replaces `old` with `new` in one [`save`].
#[track_caller]
pub fn resave(lab: &Lab, path: &str, old: &str, new: &str) {
    let text = lab.read(path);
    assert!(text.contains(old), "{path} lacks {old:?}");
    save(lab, path, text.replace(old, new));
}
