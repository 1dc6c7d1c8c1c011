"""The operations as PyTorch operators, `torch.ops.polykern`. A family is registered when it first meets a tensor."""
