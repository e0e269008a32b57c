//! The kubectl commands that messages suggest.

use crate::model::options::RunOptions;

pub fn kubectl(options: &RunOptions, namespace: &str, arguments: &str) -> String {
    with_cluster_flags(options, format!("kubectl -n {namespace} {arguments}"))
}

/// A suggested command has the run's own cluster flags, so that pasting it cannot reach another cluster.
pub fn with_cluster_flags(options: &RunOptions, mut command: String) -> String {
    let kubeconfig = options.kubeconfig.as_ref().map(|file| file.display().to_string());
    for (flag, value) in
        [("context", &options.context), ("kubeconfig", &kubeconfig), ("as", &options.impersonate)]
    {
        if let Some(Ok(value)) = value.as_deref().map(shlex::try_quote) {
            command += &format!(" --{flag}={value}");
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_that_were_given_are_repeated_as_shell_words() {
        assert_eq!(kubectl(&RunOptions::default(), "shop", "get pods"), "kubectl -n shop get pods");
        assert_eq!(
            kubectl(
                &RunOptions {
                    context: Some("prod".into()),
                    kubeconfig: Some("my $config".into()),
                    ..RunOptions::default()
                },
                "shop",
                "get pods"
            ),
            "kubectl -n shop get pods --context=prod --kubeconfig='my $config'"
        );
    }
}
