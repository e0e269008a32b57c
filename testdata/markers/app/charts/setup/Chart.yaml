apiVersion: v2
name: setup
version: 1.0.0
