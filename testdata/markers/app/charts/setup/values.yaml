hooks: {seed: post-install, notify: post-upgrade}
