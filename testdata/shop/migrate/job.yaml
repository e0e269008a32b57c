apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  labels:
    # A Job runs once and cannot be edited, so each run makes a new one.
    yolean.se/converge-mode: replace
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: migrate
        image: example.test/shop/web:1.4.0
        args: [migrate, --database=db]
        envFrom:
        - secretRef:
            name: db
