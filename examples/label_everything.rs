//! Converges a directory from Rust, and labels each object with its team on the way.
//!
//!     cargo run --example label_everything -- DIR TEAM

use std::process::ExitCode;

use kubectl_yconverge::{Event, Options, converge};

fn main() -> ExitCode {
    let [_, dir, team] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: label_everything DIR TEAM");
        return ExitCode::from(2);
    };
    let team = team.clone();
    let options = Options::new(dir).edit_objects(move |_step, objects| {
        for object in objects {
            object["metadata"]["labels"]["team"] = team.as_str().into();
        }
        Ok(())
    });
    let report = converge(&options, |event| match event {
        Event::Object(object) => println!("{} {}: {:?}", object.kind, object.name, object.action),
        Event::Error(error) => eprintln!("{error}"),
        _ => {}
    });
    if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
