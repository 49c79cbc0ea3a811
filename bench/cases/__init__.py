"""Every case, most important first within each device."""

from bench.cases import kmeans_cpu, kmeans_cuda

CASES = [*kmeans_cpu.CASES, *kmeans_cuda.CASES]
