"""Fourier transforms."""

from ..tensor import fft

CuRFFTOp, CuIRFFTOp, CuFFTOp, CuIFFTOp = fft.RFFTOp, fft.IRFFTOp, fft.FFTOp, fft.IFFTOp
curfft_op, cuirfft_op, cufft_op, cuifft_op = fft.rfft_op, fft.irfft_op, fft.fft_op, fft.ifft_op
curfft, cuirfft = fft.rfft, fft.irfft
