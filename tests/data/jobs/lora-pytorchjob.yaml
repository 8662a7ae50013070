# A LoRA job as a team would keep it in git: two nodes, a queue, a Secret, and claims for data and output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: support-lora-config
data:
  config.json: |
    {
      "model_name_or_path": "/data/input/model",
      "training_data_path": "/data/input/tickets.jsonl",
      "dataset_text_field": "output",
      "response_template": "\n### Label:",
      "output_dir": "/data/output/support/checkpoints",
      "save_model_dir": "/data/output/support/final",
      "resume_from_checkpoint": "/data/output/support/checkpoints/checkpoint-40",
      "save_strategy": "steps",
      "save_steps": 4,
      "num_train_epochs": 5,
      "per_device_train_batch_size": 4,
      "learning_rate": 2e-4,
      "max_seq_length": 512,
      "peft_method": "lora",
      "r": 8,
      "lora_alpha": 16,
      "target_modules": ["q_proj", "v_proj"],
      "push_to_hub": true,
      "hub_model_id": "support-team/lora",
      "report_to": "wandb",
      "trackers": ["aim"],
      "aim_repo": "/data/output/aim"
    }
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: support-lora
  labels:
    kueue.x-k8s.io/queue-name: team-queue
spec:
  runPolicy:
    suspend: true
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        metadata:
          labels: {app: support-lora, cost-centre: support}
        spec:
          containers:
            - name: pytorch
              image: registry.invalid/team/fms-hf-tuning:v2.8.2
              imagePullPolicy: IfNotPresent
              command: [python, /app/accelerate_launch.py]
              env:
                - {name: SFT_TRAINER_CONFIG_JSON_PATH, value: /etc/config/config.json}
                - {name: HF_HOME, value: /data/output/cache}
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: hub-access, key: token, optional: false}
              resources:
                limits: {nvidia.com/gpu: 1, memory: 4Gi}
                requests: {cpu: 100m, memory: 1Gi}
              volumeMounts:
                - {name: config, mountPath: /etc/config}
                - {name: input, mountPath: /data/input}
                - {name: output, mountPath: /data/output}
                - {name: dshm, mountPath: /dev/shm}
          volumes:
            - name: config
              configMap: {name: support-lora-config}
            - name: input
              persistentVolumeClaim: {claimName: support-data}
            - name: output
              persistentVolumeClaim: {claimName: support-output}
            - name: dshm
              emptyDir: {medium: Memory}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
