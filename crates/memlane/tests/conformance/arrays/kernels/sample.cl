// Each kernel takes one sample for each point: x, y, and z or the layer.

#define SAMPLE(name, image, type, fetch)                                               \
    kernel void name(read_only image t, sampler_t s, global const float4* points,      \
                     global type* out, uint count) {                                   \
        size_t at = get_global_id(0);                                                  \
        if (at < count) {                                                              \
            float4 p = points[at];                                                     \
            out[at] = fetch;                                                           \
        }                                                                              \
    }

SAMPLE(line, image1d_t, float, read_imagef(t, s, p.x).x)
SAMPLE(plane, image2d_t, float, read_imagef(t, s, p.xy).x)
SAMPLE(volume, image3d_t, float, read_imagef(t, s, p).x)
SAMPLE(lines, image1d_array_t, float, read_imagef(t, s, p.xz).x)
SAMPLE(planes, image2d_array_t, float, read_imagef(t, s, p).x)
SAMPLE(colors, image2d_t, float4, read_imagef(t, s, p.xy))
SAMPLE(bytes, image2d_t, uchar4, convert_uchar4(read_imageui(t, s, p.xy)))
