//! Checks for a step's settings.

use serde_json::{Value, json};

/// One entry of `checks`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check(Value);

/// A check that runs a shell command.
pub fn exec(command: &str) -> Check {
    Check(json!({"kind": "exec", "command": command}))
}

/// A check that waits for a condition: `wait("job/migrate", "condition=complete")`.
pub fn wait(resource: &str, condition: &str) -> Check {
    Check(json!({"kind": "wait", "resource": resource, "for": condition}))
}

/// A check that waits for a rollout.
pub fn rollout(resource: &str) -> Check {
    Check(json!({"kind": "rollout", "resource": resource}))
}

/// A check that requests a URL through a Gateway.
pub fn gateway(url: &str) -> Check {
    Check(json!({"kind": "gateway", "url": url}))
}

impl Check {
    /// Sets `timeout`.
    pub fn timeout(self, duration: &str) -> Check {
        self.set("timeout", duration)
    }

    /// Sets `description`.
    pub fn description(self, text: &str) -> Check {
        self.set("description", text)
    }

    /// Sets `namespace`.
    pub fn namespace(self, namespace: &str) -> Check {
        self.set("namespace", namespace)
    }

    /// Sets any field, valid or not.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Check {
        self.0[field] = value.into();
        self
    }
}

impl From<Check> for Value {
    fn from(check: Check) -> Value {
        check.0
    }
}
