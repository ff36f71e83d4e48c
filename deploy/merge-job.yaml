# Joins the parts that caption-job.yaml wrote into out/captions.jsonl, once that Job is complete.
apiVersion: batch/v1
kind: Job
metadata:
  name: caption-merge
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: merge
          image: multiview-caption # your registry's name for it
          args: [caption-merge, parts, --out, captions.jsonl]
          env: [{ name: MULTIVIEW_CAPTION_SKIPPED_OK, value: "1" }]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          volumeMounts: [{ name: data, subPath: out, mountPath: /out }]
      volumes: [{ name: data, persistentVolumeClaim: { claimName: captioning } }]
