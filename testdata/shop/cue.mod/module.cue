module: "example.test/shop"
language: version: "v0.9.0"
