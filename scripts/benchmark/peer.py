"""tensorkrowch at the best settings known for it. It runs in an environment of its own, and prints JSON."""

import json
import math
import resource
import sys
import time

import numpy as np
import tensorkrowch as tk
import torch

EPOCH_COUNT = 7
BATCH_SIZE = 128
WARMUP_FRACTION = 0.03


def main() -> None:
    data_path, platform = sys.argv[1:]
    arrays = np.load(data_path)
    is_gpu = platform == "gpu"
    device = "cuda" if is_gpu else "cpu"

    def read_clock() -> float:
        if is_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def load_tensor(name: str) -> torch.Tensor:
        return torch.from_numpy(arrays[name]).to(device)

    x = load_tensor("x").flatten(1)
    y = load_tensor("y").long()
    x_test = load_tensor("x_test").flatten(1)
    y_test = load_tensor("y_test").long()
    step_count = EPOCH_COUNT * math.ceil(len(x) / BATCH_SIZE)
    torch.manual_seed(0)

    def compute_learning_rate_scale(step: int) -> float:
        warmup = min(1, (step + 1) / (WARMUP_FRACTION * step_count))
        return warmup * (1 + math.cos(math.pi * step / step_count)) / 2

    start_time = read_clock()
    model = tk.models.MPSLayer(
        n_features=x.shape[1] + 1, in_dim=3, out_dim=10, bond_dim=20, boundary="obc", init_method="randn_eye", std=1e-6
    ).to(device)
    model.auto_stack = True
    model.auto_unbind = False
    options = {"inline_input": False, "inline_mats": not is_gpu}
    model.trace(torch.zeros(1, x.shape[1], 3, device=device), **options)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_learning_rate_scale)
    setup_seconds = read_clock() - start_time

    def compute_scores(batch: torch.Tensor) -> torch.Tensor:
        return model(tk.embeddings.poly(batch, degree=2), **options)

    def predict_labels(batch_size: int) -> torch.Tensor:
        with torch.no_grad():
            return torch.cat([compute_scores(batch).argmax(1) for batch in x_test.split(batch_size)])

    def time_prediction(batch_size: int) -> float:
        start_time = read_clock()
        predict_labels(batch_size)
        return read_clock() - start_time

    epoch_seconds = []
    curve = []
    for _ in range(EPOCH_COUNT):
        start_time = read_clock()
        for batch_indices in torch.randperm(len(x)).to(device).split(BATCH_SIZE):
            loss = torch.nn.functional.cross_entropy(compute_scores(x[batch_indices]), y[batch_indices])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        epoch_seconds.append(read_clock() - start_time)
        error_rate = (predict_labels(BATCH_SIZE) != y_test).double().mean().item()
        curve.append((setup_seconds + sum(epoch_seconds), error_rate))

    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    prediction_batch_sizes = [64, 128, 256, 512]
    if is_gpu:
        prediction_batch_sizes.append(10_000)
    total_seconds, final_error_rate = curve[-1]
    result = {
        "seconds": total_seconds,
        "error": final_error_rate,
        "curve": curve,
        "peak_bytes": peak_bytes,
        "rate": len(x) / min(epoch_seconds),
        "predict_seconds": min(map(time_prediction, prediction_batch_sizes)),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
