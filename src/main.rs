//! `kubectl yconverge`.

fn main() -> std::process::ExitCode {
    kubectl_yconverge::command_line()
}
