# The data sets that `data=` knows by name. Besides the fields of `Dataset` in catalogue.py, each has these:
#
#   source        The address of its files, at a full commit or a release. `pip:` and a requirement names a wheel.
#   files         Each by its name in the cache, which also gives its split. `path` is its name under `source`, where
#                 that differs, and `sha256` is there where we know it.
#   first_folder  Its folder in the cache. That otherwise follows from the names and checksums of its files, or from
#                 their addresses. So before you change those of a released set, write its folder here.

# Sokoban

boxoban-test:
  env: sokoban
  alias: official
  about: the unfiltered test levels
  credit: &boxoban Boxoban (Guez et al., 2018), Apache-2.0
  is_test: true
  source: https://raw.githubusercontent.com/google-deepmind/boxoban-levels/78011d8c86ad423bfb2e1005012393b4c3c24409/unfiltered
  files:
    test/000.txt: {sha256: 272928a4e7c185fdf84daa523b298750b6ff08703cb0c20d3be7eff93acc5256}

boxoban-hard:
  env: sokoban
  about: the hard levels
  credit: *boxoban
  first_folder: boxoban-hard-b2c789a06aec2f4b
  source: https://raw.githubusercontent.com/google-deepmind/boxoban-levels/78011d8c86ad423bfb2e1005012393b4c3c24409/hard
  files:
    000.txt: {sha256: c320e8b1f5a26be7a85dff18147a7decae3c5e765c38ff56e30ebf8551d331f4}
    001.txt: {sha256: 713f1b629f44e5203eb129948778439f4ab417680a4c65d58bb7c6530d4988fb}
    002.txt: {sha256: 4e151e4e45fa3d1b2f2863d170b66fa97e103436cef7b98fd9cc23d1ddeec8bc}
    003.txt: {sha256: ed472bfcdcc06bb1c9a8ceeb2a6611842b182c019c04e95a4851fcdf70170e25}

boxoban-medium: &boxoban-archive
  env: sokoban
  about: the medium levels, in splits
  credit: *boxoban
  inside: medium
  first_folder: boxoban-45aff8525da314eb
  source: https://github.com/google-deepmind/boxoban-levels/archive
  files:
    boxoban.zip: {path: 78011d8c86ad423bfb2e1005012393b4c3c24409.zip}  # made on request, so its bytes may change

boxoban-unfiltered:
  <<: *boxoban-archive
  about: the unfiltered levels, in splits
  inside: unfiltered

# ALFWorld

alfworld:
  env: alfworld
  alias: official
  about: the games of release 0.4.2
  credit: ALFWorld (Shridhar et al., 2021), MIT
  variable: ALFWORLD_DATA
  first_folder: alfworld-30f32cbef1751b8e
  source: https://github.com/alfworld/alfworld/releases/download/0.4.2
  files:
    json_2.1.3_tw-pddl.zip: {sha256: 5df77ea759f2211a4106082839ddbbb790f1ba4e7d097ed732cf453f72aa36cf}

# WebShop, from a community mirror, since the authors' own links are reported to fail

webshop-1k: &webshop
  env: webshop
  alias: official-1k
  about: the 1,000 products that ARLArena uses
  credit: WebShop (Yao et al., 2022), MIT
  source: https://huggingface.co/datasets/YWZBrandon/webshop-data/resolve/ce990fff5aee388db2706f07820c578ab68e0453
  files:
    items_shuffle_1000.json: {sha256: 30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269}
    items_ins_v2_1000.json: {sha256: f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f}
    items_human_ins.json: {sha256: cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3}

webshop-full:
  <<: *webshop
  alias: official-full
  about: all 1.18 million products
  gigabytes: 5.7
  files:
    items_shuffle.json: {sha256: 2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8}
    items_ins_v2.json: {sha256: 1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e}
    items_human_ins.json: {sha256: cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3}

# Math

math-levels-3-5:
  env: math
  alias: official
  about: MATH levels 3-5, as SimpleRL-Zoo has it
  credit: Hendrycks et al., 2021; Zeng et al., 2025
  first_folder: math-levels-3-5-3863b1636c7976e6
  source: https://huggingface.co/datasets/hkust-nlp/SimpleRL-Zoo-Data/resolve/50ec8f09045e785fd20c13a508820e77cccb4211/simplelr_qwen_level3to5
  files:
    train.parquet: {}
    test.parquet: {}

gsm8k:
  env: math
  about: grade-school word problems
  credit: Cobbe et al., 2021; MIT
  first_folder: gsm8k-1fe6cf4b050b684e
  source: https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data
  files:
    train.jsonl: {sha256: 17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465}
    test.jsonl: {sha256: 3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14}

math-500:
  env: math
  about: 500 MATH test problems
  credit: Hendrycks et al., 2021; Lightman et al., 2023
  first_folder: math-500-81349a38810f9d43
  source: https://huggingface.co/datasets/HuggingFaceH4/MATH-500/resolve/6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be
  files:
    test.jsonl: {sha256: 35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132}

aime-2024:
  env: math
  about: 30 competition problems
  credit: Mathematical Association of America
  is_test: true
  first_folder: aime-2024-04758008690a7152
  source: https://huggingface.co/datasets/BytedTsinghua-SIA/AIME-2024/resolve/aa49075e24ad594b79fdf0bdcefa735c2181be67/data
  files:
    aime-2024.parquet: {sha256: 12154e38a716d12db5731f9a022ae69a610c4f7d0e0dcc04e902887a686877e7}

aime-2025:
  env: math
  about: 30 competition problems
  credit: Mathematical Association of America
  first_folder: aime-2025-f7d61cd4357bcce8
  source: https://huggingface.co/datasets/math-ai/aime25/resolve/563bb8404243c5f09de6ec262f2db674fe5bce9b
  files:
    test.jsonl: {sha256: b4e273c02d3e7fe1b74b59eae768fc8230bfb0f79539890cb56f4361caac0331}

aime-2026:
  env: math
  about: 30 competition problems
  credit: Mathematical Association of America; through MathArena, CC BY-NC-SA 4.0
  source: https://huggingface.co/datasets/MathArena/aime_2026/resolve/d2de22f3c656b4f56cf8981212186377d1e23bc3/data
  files:
    test.parquet:  # its own name would make it a training split
      path: train-00000-of-00001.parquet
      sha256: d91db799651b4cc1f0734f52792a695c9cc60dac342524b3d8e5b2ff31c3e957

amc23:
  env: math
  about: 40 competition problems
  credit: Mathematical Association of America; through Qwen2.5-Math
  source: &qwen https://raw.githubusercontent.com/QwenLM/Qwen2.5-Math/a45202bd16f1ec06f433442dc1152d0074773465/evaluation/data
  files:
    test.jsonl:
      path: amc23/test.jsonl
      sha256: 43707e1ca784602d8479de24ee8ce36609dbebc46dd152b0b12a46611aa898a4

minerva:
  env: math
  about: 272 problems from university courses in science
  credit: Lewkowycz et al., 2022; MIT OpenCourseWare, CC BY-NC-SA; through Qwen2.5-Math
  source: *qwen
  files:
    test.jsonl:
      path: minerva_math/test.jsonl
      sha256: 0e656b430d3a0a1dab6aa853f453ba3805e28e2cabe4fc72486a897cc09d8ba2

olympiadbench:
  env: math
  about: 675 olympiad problems, in English and without pictures
  credit: He et al., 2024; MIT; through Qwen2.5-Math
  source: *qwen
  files:
    test.jsonl:
      path: olympiadbench/test.jsonl
      sha256: bb8c1e38a16ea9eacb77530315a674d883f267fbff79183effc53681b4fcc416

arlarena-math:
  env: math
  about: ARLArena's own files, with MATH levels 3-5 to train on and AIME 2024 and 2025 to test on
  credit: Hendrycks et al., 2021; Zeng et al., 2025; Mathematical Association of America; through ARLArena
  source: https://raw.githubusercontent.com/WillDreamer/ARL-Arena/a25a2a229c85431b421ac785fa5f375a99b2072a/recipe/math_agent/dataset/simplelr_math_35
  files:
    train_new.parquet: {sha256: c32364d704774e9084c47b06541e2bf9f47ea43e7fc0e7ca403384984b3421e4}
    test-2024.parquet: {path: aime.parquet, sha256: 324b59b4a9134735057635c4f4973cd6a25be8ea11720d46673f2b9f28bf3e79}
    test-2025.parquet: {path: aime25.parquet, sha256: 6afa92a6639609c46fecba23b365144cc6186e8e818be1ed0cf475423405fda7}

dapo-math:
  env: math
  about: 17,000 training problems
  credit: BytedTsinghua-SIA
  first_folder: dapo-math-d795574ec15fd281
  source: https://huggingface.co/datasets/BytedTsinghua-SIA/DAPO-Math-17k/resolve/65877096c24ffa7abc4e4fa5edb95cf3413a5674/data
  files:
    dapo-math-17k.parquet: {sha256: 534375d6bb8630d22ab46a56e11f2ffec1d288d8f7d04099bc82d68948705941}

deepscaler:
  env: math
  about: 40,000 training problems
  credit: Agentica
  first_folder: deepscaler-0e7c454afbf86c6d
  source: https://huggingface.co/datasets/agentica-org/DeepScaleR-Preview-Dataset/resolve/b6ae8c60f5c1f2b594e2140b91c49c9ad0949e29
  files:
    deepscaler.json: {}

demyagent-rl:
  env: math
  about: the math and science among DemyAgent's 30,000 training problems
  credit: Yu et al., 2025; no licence is stated, and the rows from MegaScience are CC BY-NC-SA 4.0
  source: https://huggingface.co/datasets/Gen-Verse/Open-AgentRL-30K/resolve/660eca7324319cd69a57738228a5e8e336f3bb40
  files:
    Open-AgentRL-30K.parquet: {}

demyagent-sft:
  env: sft
  about: DemyAgent's 3,000 conversations with a code interpreter, for 'arlenvs-train sft'
  credit: Yu et al., 2025; no licence is stated
  source: https://huggingface.co/datasets/Gen-Verse/Open-AgentRL-SFT-3K/resolve/29f7c779329730068f425ef9995f50440ff9a3f2
  files:
    full_sft_3k_shuffled_v4.parquet: {}

# Search. Where a set's test answers are secret, papers test on its `dev` file, and so do we.

search-r1:
  env: search
  alias: official
  about: NQ and HotpotQA to train on, and all seven sets to test on
  credit: Search-R1 (Jin et al., 2025), from the seven sets
  first_folder: search-r1-3fb45574f0da9aa7
  source: https://huggingface.co/datasets/PeterJinGo/nq_hotpotqa_train/resolve/b7d80abfee334a7a91cb377544f09180d58b34f6
  files:
    train.parquet: {sha256: c3cc21e862a8469105de666101578cbff23cdc77e91a803cef102622c89cc4f6}
    test.parquet: {sha256: 30aa887b6d47e06e8c0f6f5307c88fe4e13461ac25a20ec0a5433ad7a4fe25dc}

nq:
  env: search
  about: Natural Questions
  credit: Kwiatkowski et al., 2019; through FlashRAG
  first_folder: nq-711cdae1d37a7fae
  source: &flashrag https://huggingface.co/datasets/RUC-NLPIR/FlashRAG_datasets/resolve/bcafb8dd07d453be3cbeeeb3f78be1841bddf92c
  files:
    train.jsonl: {path: nq/train.jsonl, sha256: 572685d3f384d9c37479b1fb14232984c85ff13b58923c0c9442232bd5d5647b}
    dev.jsonl: {path: nq/dev.jsonl}
    test.jsonl: {path: nq/test.jsonl, sha256: 843bebb083064abb6eb23751f2c8c187e5c448c23900b42ca92f91502a9b7488}

triviaqa:
  env: search
  about: trivia questions
  credit: Joshi et al., 2017; through FlashRAG
  first_folder: triviaqa-fe733cbb7b77158c
  source: *flashrag
  files:
    train.jsonl: {path: triviaqa/train.jsonl}
    dev.jsonl: {path: triviaqa/dev.jsonl}
    test.jsonl: {path: triviaqa/test.jsonl, sha256: 8f0891dece17a6a6472c87bf0e8c555c80673853d8dc7780be4d47158ec85290}

popqa:
  env: search
  about: questions on rare entities
  credit: Mallen et al., 2023; through FlashRAG
  first_folder: popqa-08f35c5a0841ae64
  source: *flashrag
  files:
    test.jsonl: {path: popqa/test.jsonl, sha256: f976372fce3d7fe01b070357040391f10bd2710eeaa7c40d21c6574ffcad6cb8}

hotpotqa:
  env: search
  about: two-hop questions
  credit: Yang et al., 2018; through FlashRAG
  first_folder: hotpotqa-51e54a7af4beee41
  source: *flashrag
  files:
    train.jsonl: {path: hotpotqa/train.jsonl, sha256: a81274abafa899ec0ee073102edbe6bb694a8a1174201b4e43e2bc6c98964d1a}
    test.jsonl: {path: hotpotqa/dev.jsonl, sha256: 434ec155867019396312f3d466ce3406c71fe8a2917f49f63bb646ec5ad2ff52}

2wikimultihopqa:
  env: search
  about: multi-hop questions
  credit: Ho et al., 2020; through FlashRAG
  first_folder: 2wikimultihopqa-69345653dd6bc756
  source: *flashrag
  files:
    train.jsonl: {path: 2wikimultihopqa/train.jsonl}
    test.jsonl:
      path: 2wikimultihopqa/dev.jsonl
      sha256: b4d74d73d1cb3c0632c665a85e1e5060e3411968b807721618cfd2464fc905e3

musique:
  env: search
  about: questions of two to four hops
  credit: Trivedi et al., 2022; through FlashRAG
  first_folder: musique-23727b9d8efc5559
  source: *flashrag
  files:
    train.jsonl: {path: musique/train.jsonl}
    test.jsonl: {path: musique/dev.jsonl, sha256: d1cc08bcc91b060ba67c1e12881789e1315fb9f85d46f03a3413dd5e0f2ed02c}

bamboogle:
  env: search
  about: two-hop questions that one search cannot answer
  credit: Press et al., 2023; through FlashRAG
  first_folder: bamboogle-adb7cf26e09fe318
  source: *flashrag
  files:
    test.jsonl: {path: bamboogle/test.jsonl, sha256: c9703dae6bb1ceb9e2df77be45da28cb12aa040d2f471507890a461296968f3f}

wiki-18:
  env: retriever
  about: 21 million Wikipedia passages, for Search's retriever; 14.4 GB when unpacked
  credit: Wikipedia contributors, CC BY-SA; cut by Karpukhin et al., 2020
  gigabytes: 5.1
  variable: WIKI18_CORPUS
  first_folder: wiki-18-2ae05c596ac3106e
  source: https://huggingface.co/datasets/PeterJinGo/wiki-18-corpus/resolve/69c1c00ffe7c5554c68d8548355cb22e46aabc51
  files:
    corpus.jsonl.gz: {path: wiki-18.jsonl.gz, sha256: 7abd929223399cd63c52b499f289bf4f9039be1e9f8c43e1cb3938305b2317db}

wiki-18-e5:
  env: retriever
  about: e5-base-v2's vectors of wiki-18, as Search-R1 searches them
  credit: Search-R1 (Jin et al., 2025), from Wikipedia's text, CC BY-SA
  gigabytes: 64.6
  corpus: wiki-18
  variable: WIKI18_E5_INDEX
  source: https://huggingface.co/datasets/PeterJinGo/wiki-18-e5-index/resolve/a4d31160a035f30764604f4827cd8f1d0315eb86
  files:
    part_aa: {sha256: a8a6a246951da4bbc8771a223283ef61963882a32864d9044ec00abb90fc3023}
    part_ab: {sha256: b6d9bc943626fe7cb44de4c849e9379e7f272ab216c0552acbcf2390cc033c11}

# BFCL

bfcl:
  env: bfcl
  alias: official
  about: the tasks and back ends of v4, as the wheel of bfcl-eval 2026.3.23
  credit: Berkeley Function Calling Leaderboard (Patil et al., 2025), Apache-2.0
  source: pip:bfcl-eval==2026.3.23
  files:
    bfcl_eval-2026.3.23-py3-none-any.whl: {sha256: 3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a}

# Code

swe-bench-lite:
  env: code
  about: 300 issues of 12 Python repositories
  credit: SWE-bench (Jimenez et al., 2024), MIT; each patch is under its project's licence
  source: https://huggingface.co/datasets/SWE-bench/SWE-bench_Lite/resolve/b0dde1093fe417d83b7184254edf8199c1f0dff5
  files:
    dev.parquet: {path: data/dev-00000-of-00001.parquet}
    test.parquet:
      path: data/test-00000-of-00001.parquet
      sha256: 438e281d80587aa7be470896ce410557002fde02d2ceee3e099331d308f62dd3

swe-bench-verified:
  env: code
  about: 500 issues that people have checked
  credit: SWE-bench (Jimenez et al., 2024) and OpenAI, MIT; each patch is under its project's licence
  source: https://huggingface.co/datasets/SWE-bench/SWE-bench_Verified/resolve/91aa3ed51b709be6457e12d00300a6a596d4c6a3
  files:
    test.parquet:
      path: data/test-00000-of-00001.parquet
      sha256: 43ed5a3d1d98da36472c1ade65ddd2085d7b4ff694fcaf6a023a07c5c1f32f21

swe-bench-recipes:
  env: recipes
  about: how each repository of SWE-bench is built and tested, as the wheel of swebench 4.1.0
  credit: SWE-bench (Jimenez et al., 2024), MIT
  source: pip:swebench==4.1.0
  files:
    swebench-4.1.0-py3-none-any.whl: {sha256: 1243776f720047cc9e20a427f7a52b75c13a07abda6154fb60fe77f82ec8af57}
