# Captions photos/ in eight parts. merge-job.yaml then joins them. See docs/docker.md.
# The claim `captioning` is ReadWriteMany, and holds photos/, run/, cache/ and out/.
apiVersion: batch/v1
kind: Job
metadata:
  name: caption
spec:
  completionMode: Indexed
  completions: 8 # the N of --shard I/N below
  parallelism: 8
  backoffLimitPerIndex: 4 # a retry resumes its part
  podFailurePolicy:
    rules:
      - action: Ignore # an eviction uses up no retry
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      - action: FailIndex # wrong usage or unusable input, which no retry mends
        onExitCodes: { containerName: caption, operator: In, values: [2] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch # or each pod would walk all the photos
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The first pod downloads and the others wait for it. A full cache needs no network.
        - name: fetch-weights
          image: &image multiview-caption # your registry's name for it
          args: [fetch-weights]
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources: &resources
            limits: { cpu: "4", memory: 8Gi } # with the CUDA image, add nvidia.com/gpu: 1
          volumeMounts:
            - { name: data, subPath: run, mountPath: /model, readOnly: true }
            - { name: data, subPath: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
      containers:
        - name: caption
          image: *image
          args: [--shard, $(JOB_COMPLETION_INDEX)/8, --out, parts/$(JOB_COMPLETION_INDEX).jsonl]
          env:
            # Status 3, finished with skipped photos, becomes 0. Kubernetes retries any other.
            - { name: MULTIVIEW_CAPTION_SKIPPED_OK, value: "1" }
            - { name: MULTIVIEW_CAPTION_LOG_FORMAT, value: json }
          securityContext: *confined
          resources: *resources
          volumeMounts:
            - { name: data, subPath: photos, mountPath: /images, readOnly: true }
            - { name: data, subPath: run, mountPath: /model, readOnly: true }
            - { name: data, subPath: cache, mountPath: /cache, readOnly: true }
            - { name: data, subPath: out, mountPath: /out }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, persistentVolumeClaim: { claimName: captioning } }
        - { name: tmp, emptyDir: {} }
