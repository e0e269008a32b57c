//! `make screenshot`: types a session into tmux, on a cluster with a real node, and draws the screen in
//! `docs/session.svg`.

use std::{array, env, fs};

use anstyle::RgbColor;
use anstyle_svg::{Palette, Term};
use anyhow::{Context, Result};
use lab::{Lab, NodeLab, deployment, eventually, json};

const CONTAINER: &str = "/spec/template/spec/containers/0";
const PROMPT: &str = "$";
/// A terminal's eight colours, from black to white, in shades that are easy to read on a dark background.
const COLOURS: [u32; 8] = [0x1b1f27, 0xff7b72, 0x7ee787, 0xe3b341, 0x79c0ff, 0xd2a8ff, 0x56d4dd, 0xd7dde5];

fn main() -> Result<()> {
    // Cargo puts examples in a directory beside the package's binaries.
    let lab = NodeLab::new(env::current_exe()?.with_file_name("../kubectl-yconverge"));
    lab.sh(r#"set -e
        kubectl config rename-context "$(kubectl config current-context)" dev
        kubectl config set-context dev --namespace=shop
        kubectl create namespace shop"#)
        .succeeds();
    write_web(&lab, "1.0", "httpd");
    lab.run("-k web --wait").succeeds();

    let terminal = Terminal::open(&lab);
    write_web(&lab, "1.1", "httpd");
    terminal.enter("kubectl yconverge -k web --diff");
    terminal.enter("kubectl yconverge -k web --wait");
    write_web(&lab, "1.1", "httpdd");
    terminal.enter("kubectl yconverge -k web --wait --timeout=20s    # after an edit with a typo");

    let coloured = terminal.tmux("capture-pane -p -e");
    let (session, _last_prompt) = coloured.trim_end().rsplit_once('\n').context("the screen is empty")?;
    let palette = Palette::from(array::from_fn(|index| rgb(COLOURS[index % COLOURS.len()])));
    let svg = Term::new().palette(palette).render_svg(session.trim());
    lab.kubectl("delete namespace shop --wait=false");
    Ok(fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/session.svg"), svg)?)
}

fn rgb(colour: u32) -> RgbColor {
    let [_, red, green, blue] = colour.to_be_bytes();
    RgbColor(red, green, blue)
}

fn write_web(lab: &Lab, version: &str, server: &str) {
    let web = deployment("web")
        .image("busybox:1.37")
        .set("/spec/template/spec/terminationGracePeriodSeconds", 1)
        .set(&format!("{CONTAINER}/command"), json!(["sh", "-c", format!("{server} -f -p 8080")]))
        .set(&format!("{CONTAINER}/env"), json!([{"name": "VERSION", "value": version}]))
        .set(
            &format!("{CONTAINER}/readinessProbe"),
            json!({"tcpSocket": {"port": 8080}, "periodSeconds": 2}),
        );
    lab.step("web").objects([web]);
}

/// A shell in a tmux server of its own.
struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    fn open(lab: &'a Lab) -> Self {
        let terminal = Terminal(lab);
        terminal.tmux(&format!("new-session -d -x 100 -y 100 env 'PS1=\\n{PROMPT} ' bash --norc"));
        terminal.await_prompt("");
        terminal
    }

    fn enter(&self, command: &str) {
        let before = self.screen();
        self.tmux(&format!("send-keys '{command}' Enter"));
        self.await_prompt(&before);
    }

    fn await_prompt(&self, before: &str) {
        eventually("the shell is ready", || {
            let screen = self.screen();
            screen != before && screen.trim_end().lines().last() == Some(PROMPT)
        });
    }

    fn screen(&self) -> String {
        self.tmux("capture-pane -p")
    }

    fn tmux(&self, args: &str) -> String {
        let command = self.0.program("tmux", &format!("-u -f /dev/null -S <root>/tmux {args}"));
        command.run().succeeds().stdout().into()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux("kill-server");
    }
}
