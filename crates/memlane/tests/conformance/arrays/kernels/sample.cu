// Each kernel takes one sample for each point: x, y, and z or the layer.

#define SAMPLE(name, type, fetch)                                                            \
    extern "C" __global__ void name(cudaTextureObject_t t, const float4* points, type* out,  \
                                    unsigned count) {                                        \
        unsigned at = blockIdx.x * blockDim.x + threadIdx.x;                                 \
        if (at < count) {                                                                    \
            float4 p = points[at];                                                           \
            out[at] = fetch;                                                                 \
        }                                                                                    \
    }

SAMPLE(line, float, tex1D<float>(t, p.x))
SAMPLE(plane, float, tex2D<float>(t, p.x, p.y))
SAMPLE(volume, float, tex3D<float>(t, p.x, p.y, p.z))
SAMPLE(lines, float, tex1DLayered<float>(t, p.x, (int)p.z))
SAMPLE(planes, float, tex2DLayered<float>(t, p.x, p.y, (int)p.z))
SAMPLE(colors, float4, tex2D<float4>(t, p.x, p.y))
SAMPLE(bytes, uchar4, tex2D<uchar4>(t, p.x, p.y))
